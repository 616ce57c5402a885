# @package _global_
held_out: 32
per_layer: 0
costly: 4
fitting_passages: 32
best_of: 2
search: 2
samples: 3
reworded: 0
