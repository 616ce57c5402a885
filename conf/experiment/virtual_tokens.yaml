# @package _global_
defaults:
  - /model: smollm2
  - /data: none

experiment: virtual_tokens
