#!/bin/bash
# The driver as a Slurm job, for a sweep that outlasts your login or any one job. With kernel-spectra on the PATH:
#
#     sbatch cluster/driver.sbatch sweep=convergence cluster=slurm store=convergence.zarr
#
# Two minutes before its wall time it saves what has finished and goes back into the queue. Each start, also one after
# preemption or a node's failure, computes only what the store lacks.
#
#SBATCH --job-name=kernel-spectra-driver
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append

kernel-spectra run "$@" &
driver=$!

trap 'out_of_time=yes; kill -TERM $driver' USR1
# Slurm sends TERM to the driver too. The job must last until the driver has saved and cancelled its workers' jobs.
trap : TERM

wait $driver
status=$?
while kill -0 $driver 2> /dev/null; do # A trapped signal ends the wait early.
    wait $driver
    status=$?
done

if [ -n "${out_of_time-}" ] && [ $status -gt 128 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
