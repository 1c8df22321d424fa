"""A sweep as a Slurm job array: `submit` queues one job for each shard, and a merge that waits for them."""
