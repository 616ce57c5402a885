# @package _global_
train:
  minutes: 120
  hidden: 768
