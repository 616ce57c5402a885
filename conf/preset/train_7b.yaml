# @package _global_
# For a GPU of 40 GB a rank. docs/scaling.md works out its memory and time; it has not been run.
model:
  name: Qwen/Qwen2.5-7B-Instruct
  dtype: bfloat16
layers: ["2::4"]
train:
  minutes: 60
  tokens: 1000000
  hidden: 1024
  batch_size: 1024
  learning_rate: 2.0e-3
