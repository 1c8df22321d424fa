#!/bin/bash
# A sweep inside one Slurm job, on MPI ranks. With kernel-spectra and your site's mpirun on the PATH:
#
#     sbatch --ntasks=34 --cpus-per-task=4 cluster/mpi.sbatch sweep=convergence store=convergence.zarr
#
# Two ranks schedule and drive; each of the others is a worker. If the time runs out, submit it again to go on.
#
#SBATCH --job-name=kernel-spectra-mpi
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00

# Open MPI would otherwise pin a rank, and so all its BLAS threads, to one core. MPICH takes the same flag.
exec mpirun -n "$SLURM_NTASKS" --bind-to none kernel-spectra run cluster=mpi \
    cluster.threads="$SLURM_CPUS_PER_TASK" "$@"
