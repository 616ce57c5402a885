# @package _global_
lesson:
  steps: 2
