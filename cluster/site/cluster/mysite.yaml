# A site's settings. Copy the folder cluster/site, edit this file, and run:
#
#     kernel-spectra run --config-dir cluster/site cluster=mysite sweep=convergence
defaults:
  - slurm  # or pbs, sge, lsf, htcondor
  - _self_

queue: null    # such as compute
account: null  # such as rmt-2041
jobs: 16
workers: 2
threads: 4
memory: 16GB
walltime: 2h
interface: null  # such as ib0
prologue: []     # such as ["module load python/3.12"]
directives: []   # such as ["--constraint=avx512", "--qos=normal"]
directory: ~/kernel-spectra-jobs
