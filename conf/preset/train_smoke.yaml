# @package _global_
held_out: 24
train:
  steps: 1
  warm_steps: 10
  tokens: 1500
  window: 24
  batch_size: 32
  rl:
    vectors: 4
    group: 4
