# @package _global_
generated: 40
layers: ["1::4"]
positions: "-1"
inside:
  layers: 2
  positions: 1
  samples: 2
  fresh_samples: 4
  trial: 8
  fresh: 12
  lens_steps: 1
