# @package _global_
league:
  earlier: 10
  before: 20
  after: 12
plant:
  skill: {steps: 1, batch_size: 4}
  memory: {steps: 2, batch_size: 4}
rows: 20
rewritten: 10
inside:
  rows: 20
  layers: 2
  samples: 2
  shown: 1
