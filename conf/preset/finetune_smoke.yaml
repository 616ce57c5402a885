# @package _global_
tune:
  steps: 4
