"""One batch job of workers. dask-jobqueue writes its script, submits it and cancels it."""

import inspect
import math
import re
import shlex
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from spectral_workflows.checks import known_keys
from spectral_workflows.clusters import slurm
from spectral_workflows.clusters.base import thread_variables
from spectral_workflows.clusters.commands import CommandError, no_job_id, run_command
from spectral_workflows.clusters.gpus import GPU_PRELOAD, slurm_request
from spectral_workflows.clusters.interfaces import choose_interface, uses_tls
from spectral_workflows.clusters.settings import BatchSettings
from spectral_workflows.errors import UsageError

# Importing dask-jobqueue makes Ctrl-C exit at once with status 0, as if the sweep had finished.
_on_ctrl_c = signal.getsignal(signal.SIGINT)
from dask_jobqueue import core, htcondor, lsf, pbs, sge  # noqa: E402
from dask_jobqueue.slurm import SLURMJob  # noqa: E402

signal.signal(signal.SIGINT, _on_ctrl_c)

# The arguments of dask-jobqueue that our own settings don't decide.
_OPTIONS = {"death_timeout", "job_directives_skip", "job_name", "local_directory", "shebang", "job_cpu", "job_mem"}
_OPTIONS |= {"resource_spec", "ncpus", "mem", "lsf_units", "use_stdin", "disk"}
_OPTIONS |= {"submit_command_extra", "cancel_command_extra"}
CERTIFICATE_FILE, KEY_FILE = "tls.crt", "tls.key"


class _Adjustments:
    """Where we differ from dask-jobqueue's jobs. It has no public hook for how a command is run."""

    # A worker runs one cell at a time, and its cores go to BLAS.
    worker_process_threads = 1
    submit_command: str
    id_pattern: str
    _call = staticmethod(run_command)

    async def _submit_job(self, script: str) -> str:
        command = shlex.split(self.submit_command)
        if getattr(self, "use_stdin", False):  # dask-jobqueue would discard bsub's error message.
            return await run_command(command, Path(script).read_text())
        return await run_command([*command, script])

    def _job_id_from_submit_output(self, output: str) -> str:
        """dask-jobqueue takes the first digits, which may be those of a site's greeting."""
        if match := re.search(self.id_pattern, output, re.MULTILINE):
            return match[1]
        raise no_job_id(output)


class _SlurmJob(_Adjustments, SLURMJob):  # type: ignore[misc]
    id_pattern = r"(\d+)"
    submitted: slurm.SlurmJob | None = None

    async def _submit_job(self, script: str) -> str:
        self.submitted = await slurm.submit(Path(script))
        return self.submitted.id

    async def close(self) -> None:
        if self.submitted:
            with suppress(CommandError):  # It has ended already.
                await slurm.cancel(self.submitted)


class _PbsJob(_Adjustments, pbs.PBSJob):  # type: ignore[misc]
    # The id names its server, which need not be the default one.
    id_pattern = r"^(\d+(?:\.\S+)?)\s*$"


class _GridEngineJob(_Adjustments, sge.SGEJob):  # type: ignore[misc]
    # The second form is that of -terse.
    id_pattern = r"(?:Your job |^(?=\d+$))(\d+)"


class _LsfJob(_Adjustments, lsf.LSFJob):  # type: ignore[misc]
    id_pattern = r"Job <(\d+)>"


class _HtCondorJob(_Adjustments, htcondor.HTCondorJob):  # type: ignore[misc]
    """Its script is a list of settings, and all the shell code is one argument on one line."""

    id_pattern = r"submitted to cluster (\d+)"
    executable = "/bin/bash"

    def __init__(self, scheduler: str, job_script_prologue: list[str], **arguments: Any) -> None:
        skipped = [_condor_name(name) for name in arguments.pop("job_directives_skip", ())]
        # Joined by semicolons, the lines could hold no comment, no `then` and no `&`.
        code = "\n".join(job_script_prologue).replace("\\", r"\\").replace("'", r"\'").replace("\n", r"\n")
        arguments |= {"job_script_prologue": [f"eval $'{code}'"], "job_directives_skip": []}
        super().__init__(scheduler, **arguments)  # type: ignore[no-untyped-call]
        # HTCondor would take $(hostname) for a macro of its own.
        self._command_template: str = re.sub(r"\$(?=\w*\()", "$(DOLLAR)", self._command_template)
        for name in self.job_header_dict.keys() - self.job_extra_directives.keys():
            if any(part in _condor_name(name) for part in skipped):
                del self.job_header_dict[name]


def _condor_name(name: str) -> str:
    """request_memory and RequestMemory are one setting."""
    return name.lower().replace("_", "")


_JOB_CLASSES = {"slurm": _SlurmJob, "pbs": _PbsJob, "sge": _GridEngineJob, "lsf": _LsfJob, "htcondor": _HtCondorJob}


def log_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.log"


def make_job(settings: BatchSettings, scheduler: str, folder: Path, name: str) -> Any:
    """A job, not yet submitted, whose workers are called ``name`` or ``name-0``, ``name-1``, ..."""
    exports = " ".join(f"{variable}={value}" for variable, value in thread_variables(settings.threads).items())
    arguments = {
        "name": name,
        "job_name": "kernel-spectra",
        "cores": settings.workers * settings.threads,
        "processes": settings.workers,
        "memory": settings.memory,
        "python": settings.python,
        "worker_command": "spectral_workflows.clusters.worker",
        "worker_extra_args": [shlex.quote(word) for word in _worker_flags(settings, scheduler, folder)],
        "job_script_prologue": [*settings.prologue, f"export {exports}"],
        **_header_arguments(settings, log_path(folder, name)),
    }
    job_class = _JOB_CLASSES[settings.system]
    parameters = {*inspect.signature(job_class.__bases__[-1]).parameters, *inspect.signature(core.Job).parameters}
    known_keys("cluster.options.", settings.options, sorted(parameters & _OPTIONS))
    return job_class(scheduler, **{**arguments, **settings.options})


def example_script(settings: BatchSettings) -> str:
    _, address = choose_interface(settings)
    scheduler = f"{'tls' if uses_tls(settings, address) else 'tcp'}://{address}:PORT"
    try:
        return str(make_job(settings, scheduler, settings.directory / "RUN", "job1").job_script())
    except (TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"dask-jobqueue can't write a job script, so check cluster.options: {error}") from None


def _worker_flags(settings: BatchSettings, scheduler: str, folder: Path) -> list[str]:
    # Dask adds up to ± the stagger, so that workers don't all leave at once.
    stagger = min(settings.lifetime // 20, 120)
    flags = ["--nworkers", str(settings.workers), "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    flags += ["--lifetime", f"{settings.lifetime - stagger}s", "--lifetime-stagger", f"{stagger}s"]
    if settings.gpus:
        flags += ["--preload", GPU_PRELOAD]
    if interface := settings.worker_interface or settings.interface:
        flags += ["--interface", interface]
    if scheduler.startswith("tls://"):
        certificate, key = str(folder / CERTIFICATE_FILE), str(folder / KEY_FILE)
        flags += ["--protocol", "tls", "--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key]
    return flags


def _header_arguments(settings: BatchSettings, log: Path) -> dict[str, Any]:
    """Each system's own words for the same request."""
    minutes, seconds = divmod(settings.walltime, 60)
    clock = f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    output = f'-o "{log}"'
    common = {"queue": settings.queue, "walltime": clock}
    match settings.system:
        case "slurm":
            directives = [output, *slurm_request(settings), *settings.directives]
            return {**common, "account": settings.account, "job_extra_directives": directives}
        case "pbs":
            directives = ["-j oe", output, *settings.directives]
            return {**common, "account": settings.account, "job_extra_directives": directives}
        case "sge":
            # Grid Engine counts memory for each slot, and ignores the shebang.
            per_slot = math.ceil(settings.memory / (settings.workers * settings.threads) / 2**20)
            return {
                **common,
                "project": settings.account,
                "resource_spec": f"mem_free={per_slot}M",
                "job_extra_directives": ["-S /bin/bash", output, *settings.directives],
            }
        case "lsf":
            minutes, queues = math.ceil(settings.walltime / 60), (settings.queue or "").split(",")
            return {
                "queue": f'"{" ".join(queues)}"' if len(queues) > 1 else settings.queue,
                "walltime": f"{minutes // 60:02}:{minutes % 60:02}",
                "project": settings.account,
                "job_extra_directives": [output, *settings.directives],
            }
        case _:
            commands = {"Output": str(log.with_suffix(".out")), "Error": str(log)}
            if settings.account:
                commands["accounting_group"] = settings.account
            pairs = (line.split("=", 1) for line in settings.directives if not line.startswith("#"))
            return {"disk": "1GB", "job_extra_directives": commands | {k.strip(): v.strip() for k, v in pairs}}
