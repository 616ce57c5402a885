# @package _global_
tested: 6
tokens:
  steps: 3
