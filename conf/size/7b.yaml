# @package _global_
size: 7b
