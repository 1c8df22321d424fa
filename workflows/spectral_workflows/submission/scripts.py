"""The two job scripts. They ask Slurm for what a job of `cluster=slurm` would."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from spectral_workflows.clusters.directives import without_gpus
from spectral_workflows.clusters.jobs import make_job
from spectral_workflows.clusters.settings import BatchSettings
from spectral_workflows.store.shards import index_ranges

MERGE = "merge"
#: The exit status of a job that was stopped after it had stored results: EX_TEMPFAIL.
WORTH_RESUMING = 75
_LONGEST_WARNING = 65535  # Slurm's limit, in seconds.

# Slurm sends USR1 to this shell before the wall time, and TERM to every process when it cancels or preempts the job.
_BODY = """\
set +e
{command} &
task=$!
trap 'out_of_time=yes; kill -TERM $task' USR1
trap : TERM # The job must last until the task has saved what it has.
wait $task
status=$?
while kill -0 $task 2> /dev/null; do # A trapped signal ends the wait early.
    wait $task
    status=$?
done
if [ -n "${{out_of_time-}}" ] && [ $status -eq {worth_resuming} ]; then
    scontrol requeue "{job}"
fi
exit $status
"""


@dataclass(frozen=True)
class Scripts:
    settings: BatchSettings
    #: Has the saved sweep, and takes the logs.
    folder: Path
    name: str

    @staticmethod
    def job_names(name: str) -> tuple[str, str]:
        """Of the array and of the merge."""
        return name, f"{MERGE}-{name}"

    def array(self, shards: Sequence[int], dependency: str) -> str:
        indices = f"{index_ranges(shards)}%{self.settings.jobs}"
        options = {"job-name": self.job_names(self.name)[0], "array": indices, "dependency": dependency}
        # One task's SLURM_JOB_ID is also the array's, and would requeue them all.
        job = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
        return self._script(self.settings, "shard-%a", options, '"$SLURM_ARRAY_TASK_ID"', job)

    def merge(self, dependency: str) -> str:
        options = {"job-name": self.job_names(self.name)[1], "dependency": dependency}
        settings = replace(
            self.settings, workers=1, threads=1, gpus=0, directives=without_gpus(self.settings.directives)
        )
        return self._script(settings, MERGE, options, MERGE, "$SLURM_JOB_ID")

    def _script(self, settings: BatchSettings, log: str, options: dict[str, str], task: str, job: str) -> str:
        workers_job = make_job(settings, "tcp://127.0.0.1:1", self.folder, log)
        warning = min(settings.walltime - settings.lifetime, _LONGEST_WARNING)
        # With -P, as under the kernel-spectra command, a file in the working folder can't hide a library.
        command = (
            f"{settings.python} -P -m spectral_workflows.commands.array_job {shlex.quote(str(self.folder))} {task}"
        )
        # Of two lines for one option the later counts, so directives may change the first three but not `options`.
        lines = [
            workers_job.shebang,
            *("#SBATCH --requeue", "#SBATCH --open-mode=append", f"#SBATCH --signal=B:USR1@{warning}"),
            *(line for line in workers_job.job_header.splitlines() if line != "#SBATCH -J kernel-spectra"),
            *(f"#SBATCH --{option}={value}" for option, value in options.items() if value),
            "",
            *settings.prologue,
            _BODY.format(command=command, worth_resuming=WORTH_RESUMING, job=job),
        ]
        return "\n".join(lines)
