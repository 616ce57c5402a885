# @package _global_
league:
  earlier: 10
  before: 20
  after: 12
plant:
  skill: {steps: 1, batch_size: 4}
  memory: {steps: 2, batch_size: 4}
rows: 20
general_texts: 4
alphas: [1.0]
ranks: [2]
auxiliary:
  retain: {steps: 1, batch_size: 4}
  forget: {steps: 2, batch_size: 4}
distil:
  shares: [1.0]
  tune: {steps: 1, batch_size: 4}
