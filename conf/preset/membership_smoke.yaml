# @package _global_
bundled: 32
plant:
  epochs: 1
