# @package _global_
probed: 20
tested: 20
keep: ["0:4"]
control: false
tune:
  steps: 2
  batch_size: 2
inside:
  layers: 2
  positions: 1
  samples: 2
  fresh_samples: 4
  trial: 8
  fresh: 4
  lens_steps: 0
