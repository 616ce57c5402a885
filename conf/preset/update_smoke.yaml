# @package _global_
data:
  max_rows: 2
general: 4
tune:
  steps: 2
