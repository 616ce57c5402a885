# @package _global_
samples: 3
budget: 64
