# @package _global_
defaults:
  - /data: none

experiment: evaluate
