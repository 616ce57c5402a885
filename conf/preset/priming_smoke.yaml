# @package _global_
samples: 2
close: 2
lesson:
  steps: 2
showings: 2
spacings: [2]
