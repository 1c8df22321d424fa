"""The settings of each kind of cluster, checked before any work starts. ``conf/cluster/`` documents the keys."""

import importlib.util
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from spectral_workflows.checks import at_least, boolean, build, mapping, require
from spectral_workflows.clusters.directives import checked_directives
from spectral_workflows.clusters.values import (
    duration,
    existing_file,
    job_folder,
    lines,
    python_command,
    scheduler_address,
    size,
    text,
    word,
)
from spectral_workflows.errors import UsageError

BATCH_SYSTEMS = {"slurm": "Slurm", "pbs": "PBS", "sge": "Grid Engine", "lsf": "LSF", "htcondor": "HTCondor"}
# Twice the time slice of Slurm's gang scheduling, under which jobs take turns.
MAX_SUSPENSION_SECONDS = 60


@dataclass(frozen=True)
class LocalSettings:
    workers: Annotated[int | None, at_least(1)] = None
    threads: Annotated[int | None, at_least(1)] = None
    memory: Annotated[int | None, size] = None
    #: How many this machine has, if the work needs them. `gpus.with_gpus` sets it, and the user doesn't.
    gpus: int = 0


@dataclass(frozen=True)
class TlsFiles:
    ca_file: Annotated[Path | None, existing_file] = None
    cert: Annotated[Path | None, existing_file] = None
    key: Annotated[Path | None, existing_file] = None


def _tls_files(setting: str, value: Any) -> TlsFiles:
    files = build(TlsFiles, f"{setting}.", mapping(setting, value))
    if files != TlsFiles() and not (files.ca_file and files.cert):
        raise UsageError(f"{setting} needs both ca_file and cert, and key too unless it is in the cert's file")
    return files


@dataclass(frozen=True)
class AddressSettings:
    address: Annotated[str, scheduler_address]
    threads: Annotated[int | None, at_least(1)] = None
    timeout: Annotated[int, duration] = 30
    tls: Annotated[TlsFiles, _tls_files] = field(default_factory=TlsFiles)


@dataclass(frozen=True, kw_only=True)
class SchedulerSettings:
    """Where a scheduler that we start listens. ``tls=None`` means on, unless that is loopback."""

    interface: Annotated[str | None, word] = None
    tls: Annotated[bool | None, boolean] = None


@dataclass(frozen=True)
class BatchSettings(SchedulerSettings):
    """``workers`` and ``memory`` are for each job, ``threads`` for each worker; times are in seconds."""

    system: str
    memory: Annotated[int, size]
    walltime: Annotated[int, duration]
    directory: Annotated[Path, job_folder]
    jobs: Annotated[int, at_least(1)] = 1
    workers: Annotated[int, at_least(1)] = 1
    threads: Annotated[int, at_least(1)] = 1
    lifetime: Annotated[int, duration] = 0  # `cluster_settings` replaces 0 with the longest that fits the walltime.
    max_suspension: Annotated[int, duration] = MAX_SUSPENSION_SECONDS
    queue: Annotated[str | None, word] = None
    account: Annotated[str | None, word] = None
    prologue: Annotated[tuple[str, ...], lines] = ()
    directives: Annotated[tuple[str, ...], lines] = ()
    #: Shell code, to which Python's arguments are added.
    python: Annotated[str, python_command] = shlex.quote(sys.executable)
    worker_interface: Annotated[str | None, word] = None
    options: Annotated[Mapping[str, Any], mapping] = field(default_factory=dict)
    gpu_memory: Annotated[int | None, size] = None
    #: For each job, and set as for a local cluster.
    gpus: int = 0


@dataclass(frozen=True)
class MpiSettings(SchedulerSettings):
    threads: Annotated[int, at_least(1)] = 1
    memory: Annotated[int | None, size] = None


ClusterSettings = LocalSettings | AddressSettings | BatchSettings | MpiSettings


def cluster_settings(values: Mapping[str, Any]) -> ClusterSettings:
    """Check the composed ``cluster`` group of the config."""
    values = dict(values)
    kinds = ("local", "address", *BATCH_SYSTEMS, "mpi")
    kind = text(f"one of {', '.join(kinds)}", "|".join(kinds))("cluster.kind", values.pop("kind", None))
    if kind == "local":
        return build(LocalSettings, "cluster.", values, gpus=0)
    if kind == "address":
        return _address_settings(values)
    if kind == "mpi":
        _require_extra(kind, "mpi", "dask_mpi", "mpi4py", "cryptography")
        return build(MpiSettings, "cluster.", values)
    _require_extra(kind, "jobqueue", "dask_jobqueue", "cryptography")
    return _batch_settings(kind, values)


def _require_extra(kind: str, extra: str, *modules: str) -> None:
    missing = [module.replace("_", "-") for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        command = f"pip install '.[{extra}]'"
        raise UsageError(f"cluster={kind} needs {' and '.join(missing)}; in a clone of kernel-spectra, run: {command}")


def _address_settings(values: Mapping[str, Any]) -> AddressSettings:
    settings = build(AddressSettings, "cluster.", values)
    if not settings.tls.cert:
        return settings
    address = settings.address if "://" in settings.address else f"tls://{settings.address}"
    is_secure = address.startswith(("tls://", "wss://"))
    require(is_secure, "cluster.address", "a tls:// address when cluster.tls is set", address)
    return replace(settings, address=address)


def _batch_settings(system: str, values: Mapping[str, Any]) -> BatchSettings:
    no_queue: dict[str, Any] = {"queue": None} if system == "htcondor" else {}
    if system == "lsf" and isinstance(queues := values.get("queue"), str):
        values = {**values, "queue": queues.replace(",", " ").split()}  # LSF's own lists have spaces.
    settings = build(BatchSettings, "cluster.", values, system=system, gpus=0, **no_queue)
    require(system != "pbs" or "," not in (settings.queue or ""), "cluster.queue", "one queue on PBS", settings.queue)
    # The margin covers the job's start-up, and the hand-over of results at its end.
    latest = settings.walltime - min(settings.walltime // 4, 300)
    allowed = f"at most {latest}s, to end inside a cluster.walltime of {settings.walltime}s"
    require(settings.lifetime <= latest, "cluster.lifetime", allowed, values.get("lifetime"))
    # dask-jobqueue would take each letter of a text for a directive to skip.
    skipped = settings.options.get("job_directives_skip", [])
    require(isinstance(skipped, list), "cluster.options.job_directives_skip", "a list, such as [--mem]", skipped)
    directives = checked_directives(system, settings.directives, settings.workers * settings.threads)
    return replace(settings, lifetime=settings.lifetime or latest, directives=directives)
