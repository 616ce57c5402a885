# @package _global_
held_out: 16
layers: ["1::6"]
train:
  steps: 1
  warm_steps: 10
  tokens: 1200
  window: 20
  batch_size: 32
  rl:
    vectors: 4
    group: 4
