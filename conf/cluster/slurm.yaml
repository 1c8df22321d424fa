# Workers in Slurm jobs. The other keys are in common/batch.yaml.
defaults:
  - common/batch
  - _self_

kind: slurm
queue: null  # the partition
