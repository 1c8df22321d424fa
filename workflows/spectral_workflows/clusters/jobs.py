"""One batch job of workers. dask-jobqueue writes its script, submits it and cancels it."""

import asyncio
import inspect
import math
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from spectral_workflows.checks import known_keys
from spectral_workflows.clusters.base import thread_variables
from spectral_workflows.clusters.interfaces import choose_interface, uses_tls
from spectral_workflows.clusters.settings import BatchSettings
from spectral_workflows.errors import UsageError

# Importing dask-jobqueue makes Ctrl-C exit at once with status 0, as if the sweep had finished.
_on_ctrl_c = signal.getsignal(signal.SIGINT)
from dask_jobqueue import core, htcondor, lsf, pbs, sge, slurm  # noqa: E402

signal.signal(signal.SIGINT, _on_ctrl_c)

_JOB_CLASSES = {
    "slurm": slurm.SLURMJob,
    "pbs": pbs.PBSJob,
    "sge": sge.SGEJob,
    "lsf": lsf.LSFJob,
    "htcondor": htcondor.HTCondorJob,
}
# The arguments of dask-jobqueue that our own settings don't decide.
_OPTIONS = {"death_timeout", "job_directives_skip", "job_name", "local_directory", "shebang", "job_cpu", "job_mem"}
_OPTIONS |= {"resource_spec", "ncpus", "mem", "lsf_units", "use_stdin", "disk", "submit_command_extra"}
CERTIFICATE_FILE, KEY_FILE = "tls.crt", "tls.key"
_COMMAND_SECONDS = 120


class CommandError(RuntimeError):
    """A batch system's command failed. The message is its own, on one line."""


async def run_command(command: list[str], stdin: str = "") -> str:
    try:
        done = await asyncio.to_thread(
            subprocess.run,
            command,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_COMMAND_SECONDS,
            # Out of Ctrl-C's reach: a submission cut short could leave a job whose id we never learn.
            start_new_session=True,
        )
    except FileNotFoundError:
        raise CommandError(f"{command[0]} is not on the PATH; run this on a node that can submit jobs") from None
    except subprocess.TimeoutExpired:
        raise CommandError(f"{command[0]} gave no answer in {_COMMAND_SECONDS} s") from None
    if done.returncode:
        message = " ".join(f"{done.stderr} {done.stdout}".split())
        raise CommandError(message or f"{command[0]} exited with status {done.returncode}")
    return done.stdout


class _Adjustments:
    """Where we differ from dask-jobqueue's jobs. It has no public hook for how a command is run."""

    # A worker runs one cell at a time, and its cores go to BLAS.
    worker_process_threads = 1
    submit_command: str
    _call = staticmethod(run_command)

    async def _submit_job(self, script: str) -> str:
        command = shlex.split(self.submit_command)
        if getattr(self, "use_stdin", False):  # dask-jobqueue would discard bsub's error message.
            return await run_command(command, Path(script).read_text())
        return await run_command([*command, script])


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
        "python": shlex.quote(settings.python or sys.executable),
        "worker_command": "spectral_workflows.clusters.worker",
        "worker_extra_args": [shlex.quote(word) for word in _worker_flags(settings, scheduler, folder)],
        "job_script_prologue": [*settings.prologue, f"export {exports}"],
        **_header_arguments(settings, log_path(folder, name)),
    }
    base = _JOB_CLASSES[settings.system]
    parameters = {*inspect.signature(base).parameters, *inspect.signature(core.Job).parameters}
    known_keys("cluster.options.", settings.options, sorted(parameters & _OPTIONS))
    return type(base.__name__, (_Adjustments, base), {})(scheduler, **{**arguments, **settings.options})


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
            return {**common, "account": settings.account, "job_extra_directives": [output, *settings.directives]}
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
            minutes = math.ceil(settings.walltime / 60)
            return {
                **common,
                "walltime": f"{minutes // 60:02}:{minutes % 60:02}",
                "project": settings.account,
                "job_extra_directives": [output, *settings.directives],
            }
        case _:
            commands = {"Output": str(log.with_suffix(".out")), "Error": str(log)}
            if settings.account:
                commands["accounting_group"] = settings.account
            pairs = (line.split("=", 1) for line in settings.directives)
            return {"disk": "1GB", "job_extra_directives": commands | {k.strip(): v.strip() for k, v in pairs}}


async def slurm_states() -> dict[str, str]:
    """This user's unfinished Slurm jobs by id, each with its state, and its reason while pending."""
    listing = await run_command(["squeue", "--me", "--all", "--noheader", "--format=%i|%T|%r"])
    jobs = (line.strip().split("|", 2) for line in listing.splitlines() if line.count("|") >= 2)
    return {job: state.lower() + ("" if reason == "None" else f" ({reason})") for job, state, reason in jobs}
