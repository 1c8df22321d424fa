# Workers in Grid Engine jobs. The other keys are in common/batch.yaml.
defaults:
  - common/batch
  - _self_

kind: sge
queue: null
threads: 1  # more need your site's parallel environment, such as directives: ["-pe smp 4"]
