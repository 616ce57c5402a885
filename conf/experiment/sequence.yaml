# @package _global_
defaults:
  - /model: smollm2

experiment: sequence
