"""What `submit` needs to know of Slurm's queue and limits, and of the user's directives."""

import argparse
import asyncio
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spectral_workflows.clusters import slurm
from spectral_workflows.clusters.commands import CommandError
from spectral_workflows.errors import UsageError


def after_any(jobs: Sequence[str]) -> str:
    """A dependency on the end of these jobs, however they end."""
    return ":".join(["afterany", *jobs]) if jobs else ""


@dataclass(frozen=True)
class Slurm:
    """The cluster that the jobs go to; empty for this machine's own. `waits_for` is the user's own dependency."""

    cluster: str
    waits_for: str

    @classmethod
    def from_directives(cls, directives: Sequence[str]) -> "Slurm":
        parser = argparse.ArgumentParser(add_help=False)
        default = os.environ.get("SLURM_CLUSTERS") or os.environ.get("SBATCH_CLUSTERS")
        parser.add_argument("-M", "--clusters", nargs="?", default=default)
        parser.add_argument("-d", "--dependency", nargs="?")
        given, _ = parser.parse_known_args([word for line in directives for word in shlex.split(line, comments=True)])
        cluster = given.clusters or ""
        if "," in cluster or cluster == "all":
            raise UsageError(
                f"--clusters={cluster}: a merge can wait for an array only on its own cluster, so name one in "
                "cluster.directives"
            )
        return cls(cluster, given.dependency or "")

    def dependency(self, jobs: Sequence[str]) -> str:
        """The array's: on these jobs, and on what the user asked for."""
        return ",".join(filter(None, [self.waits_for, after_any(jobs)]))

    def jobs_named(self, names: Sequence[str]) -> list[str]:
        """The ids of this user's jobs and arrays that have not ended."""
        listing = self._ask("squeue", "--me", "--all", "--noheader", f"--name={','.join(names)}", "--format=%F")
        return sorted(set(re.findall(r"(?m)^\s*(\d+)\s*$", listing)), key=int)

    def submit(self, path: Path, script: str) -> str:
        path.write_text(script)
        try:
            return asyncio.run(slurm.submit(path)).id
        except CommandError as error:
            hint = self._array_limits() if "job array" in str(error) else ""
            raise UsageError(f"Slurm did not take the {path.stem}: {error}{hint}") from None

    def cancel(self, job: str) -> None:
        self._ask("scancel", job)

    def _array_limits(self) -> str:
        limits = re.findall(r"(?:MaxArraySize|max_array_tasks) *= *\d+", self._ask("scontrol", "show", "config"))
        return f"; it has {' and '.join(each.replace(' ', '') for each in limits)}, so give --shards no more than that"

    def _ask(self, *command: str) -> str:
        try:
            return asyncio.run(slurm.run_on(self.cluster, *command))
        except CommandError as error:
            raise UsageError(f"can't ask Slurm: {error}") from None
