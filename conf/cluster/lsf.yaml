# Workers in LSF jobs. The other keys are in common/batch.yaml.
defaults:
  - common/batch
  - _self_

kind: lsf
queue: null
