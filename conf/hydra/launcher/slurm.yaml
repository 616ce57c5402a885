# One job of an array for each run. Set your cluster's names, as in hydra.launcher.partition=gpu.
defaults:
  - submitit_slurm

name: nla
gres: gpu:1
cpus_per_task: 8
mem_gb: 64
timeout_min: 360
array_parallelism: 16
# A job that is preempted or timed out is queued again, and resumes from its checkpoint.
max_num_timeout: 5
