# @package _global_
tokens: 600
tune:
  steps: 3
