"""Slurm's sbatch, squeue and scancel, so that neither the user's environment nor a second cluster misleads them.

Each reads options from variables. Those of sbatch override a job's header, and those of squeue and scancel hide jobs.
"""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from spectral_workflows.clusters.commands import no_job_id, run_command

_CLUSTERS = ["SBATCH_CLUSTERS", "SLURM_CLUSTERS"]
_MEMORY = ["SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"]
_REQUEUE = ["SBATCH_REQUEUE", "SBATCH_NO_REQUEUE"]
# The variable of --some-option is SBATCH_SOME_OPTION, but for these.
_VARIABLES = {
    "-A": ["SBATCH_ACCOUNT"],
    "-C": ["SBATCH_CONSTRAINT"],
    "-G": ["SBATCH_GPUS"],
    "-J": ["SBATCH_JOB_NAME"],
    "-o": ["SBATCH_OUTPUT"],
    "-p": ["SBATCH_PARTITION"],
    "-q": ["SBATCH_QOS"],
    "-t": ["SBATCH_TIMELIMIT"],
    "--time": ["SBATCH_TIMELIMIT"],
    "-M": _CLUSTERS,
    "--cluster": _CLUSTERS,
    "--clusters": _CLUSTERS,
    "--mem": _MEMORY,
    "--mem-per-cpu": _MEMORY,
    "--requeue": _REQUEUE,
    "--no-requeue": _REQUEUE,
}
# They would make many jobs of one, keep sbatch from returning, and take the errors out of the job's log.
_NEVER_PASSED = ("SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_ERROR")
# The second form is that of --parsable.
_SUBMITTED = (r"Submitted batch job (\d+)(?: on cluster (\S+))?", r"(?m)^(\d+)(?:;(\S+))?$")


class SlurmJob(NamedTuple):
    """A job, or a whole array. Each cluster counts its own ids."""

    id: str
    #: Empty for the cluster that this machine belongs to.
    cluster: str = ""


async def submit(script: Path, *arguments: str) -> SlurmJob:
    """``arguments`` are further options of sbatch. A variable still fills in what the script's header leaves open."""
    hidden = {*_NEVER_PASSED, *_overriding_variables(script.read_text())}
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    output = await run_command(["sbatch", *arguments, str(script)], environment=environment)
    for pattern in _SUBMITTED:
        if match := re.search(pattern, output):
            return SlurmJob(*match.groups(""))
    raise no_job_id(output)


async def states(jobs: Collection[SlurmJob]) -> dict[SlurmJob, str]:
    """The state of each job that has not ended, with its reason while it is pending."""
    found = {}
    for cluster in {job.cluster for job in jobs}:
        # With --jobs, squeue fails if the only job has left its memory. --all adds hidden partitions.
        listing = await run_on(cluster, "squeue", "--me", "--all", "--noheader", "--format=%i|%T|%r")
        for number, state, reason in re.findall(r"(?m)^\s*(\d+)[^|\n]*\|(\w+)\|(.*?)\s*$", listing):
            found[SlurmJob(number, cluster)] = state.lower() + ("" if reason == "None" else f" ({reason})")
    return {job: found[job] for job in jobs if job in found}


async def cancel(job: SlurmJob) -> None:
    await run_on(job.cluster, "scancel", job.id)


async def run_on(cluster: str, program: str, *arguments: str) -> str:
    """Run a command that reads or changes jobs, and return what it prints."""
    hidden = ("SQUEUE_", "SCANCEL_", "SLURM_CLUSTERS")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    return await run_command([program, *(["-M", cluster] if cluster else []), *arguments], environment=environment)


def _overriding_variables(script: str) -> Iterable[str]:
    for line in re.findall(r"(?m)^#SBATCH(.*)", script):
        for option in re.findall(r"\s(--[\w-]+|-\w)", line):
            yield from _VARIABLES.get(option, [f"SBATCH_{option[2:].upper().replace('-', '_')}"])
