# Workers in PBS jobs. The other keys are in common/batch.yaml.
defaults:
  - common/batch
  - _self_

kind: pbs
queue: null
