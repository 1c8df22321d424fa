# Workers in HTCondor jobs, on a pool with a shared file system. The other keys are in common/batch.yaml.
defaults:
  - common/batch
  - _self_

kind: htcondor
