# @package cluster
# What the batch systems have in common.
jobs: 8            # the most at once; fewer are kept when fewer tasks are left
workers: 1         # in each job
threads: 4         # cores, and BLAS threads, of each worker
memory: 8GB        # of each job
gpu_memory: null   # of each GPU, such as 80GB, for grid.backend=cuda; null: cells are not checked against it
walltime: 1h       # of each job; jobs are replaced until the sweep is done
lifetime: null     # of each worker; null: the wall time less 5 minutes (less a quarter, if it is short)
max_suspension: 1m  # a job that stays suspended for longer is cancelled and replaced
account: null
prologue: []       # shell lines that run before the workers, such as "module load python"
directives: []     # more header lines, without their prefix
python: null       # the interpreter on the nodes, as a path or a command; null: the driver's
directory: kernel-spectra-jobs  # for logs and the temporary TLS key; the nodes must see it
interface: null         # such as ib0; null: the one that carries this host's name
worker_interface: null  # null: as interface, or else the one that reaches the scheduler
tls: null               # null: on, unless the interface is loopback
options: {}             # arguments for dask-jobqueue, such as job_directives_skip
