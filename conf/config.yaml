# `schema` is the chosen study's Config dataclass, which holds the defaults and documents them.
defaults:
  - schema
  - _self_
  - experiment: ???
  - tracking: none
  - size: default
  - optional preset: ${experiment}_${size}
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# A run's folder is ours to claim, so Hydra writes nothing into it.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/sweep-${now:%Y%m%d-%H%M%S}
    subdir: .
