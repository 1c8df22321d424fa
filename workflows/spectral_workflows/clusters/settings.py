"""The settings of each kind of cluster, checked before any work starts. ``conf/cluster/`` documents the keys."""

import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spectral_workflows.clusters.fields import Fields
from spectral_workflows.errors import UsageError

BATCH_SYSTEMS = {"slurm": "Slurm", "pbs": "PBS", "sge": "Grid Engine", "lsf": "LSF", "htcondor": "HTCondor"}


@dataclass(frozen=True)
class LocalSettings:
    workers: int | None = None
    threads: int | None = None
    memory: int | None = None


@dataclass(frozen=True)
class AddressSettings:
    address: str
    threads: int | None
    timeout: int
    ca_file: Path | None
    cert: Path | None
    key: Path | None


@dataclass(frozen=True)
class Network:
    """Where a scheduler that we start listens. ``tls=None`` means on, unless that is loopback."""

    interface: str | None
    tls: bool | None


@dataclass(frozen=True)
class BatchSettings:
    """``workers`` and ``memory`` are for each job, ``threads`` for each worker; times are in seconds."""

    system: str
    jobs: int
    workers: int
    threads: int
    memory: int
    walltime: int
    lifetime: int
    queue: str | None
    account: str | None
    prologue: tuple[str, ...]
    directives: tuple[str, ...]
    python: str | None
    directory: Path
    network: Network
    worker_interface: str | None
    options: Mapping[str, Any]


@dataclass(frozen=True)
class MpiSettings:
    threads: int
    memory: int | None
    network: Network


ClusterSettings = LocalSettings | AddressSettings | BatchSettings | MpiSettings


def cluster_settings(values: Mapping[str, Any]) -> ClusterSettings:
    """Check the composed ``cluster`` group of the config."""
    fields = Fields(values)
    kind = fields.text("kind")
    settings: ClusterSettings
    if kind == "local":
        settings = LocalSettings(fields.count("workers"), fields.count("threads"), fields.size("memory"))
    elif kind == "address":
        settings = _address_settings(fields)
    elif kind in BATCH_SYSTEMS:
        _require_extra(kind, "jobqueue", "dask_jobqueue", "cryptography")
        settings = _batch_settings(kind, fields)
    elif kind == "mpi":
        _require_extra(kind, "mpi", "dask_mpi", "mpi4py", "cryptography")
        settings = MpiSettings(fields.count("threads") or 1, fields.size("memory"), _network(fields))
    else:
        fields.refuse("kind", f"one of local, address, {', '.join(BATCH_SYSTEMS)}, mpi")
    fields.refuse_unknown()
    return settings


def worker_memory(settings: ClusterSettings) -> int | None:
    """The most bytes that one task may use, or None if that isn't known before the workers connect.

    Local workers draw on one pool, so this is also the limit on their sum.
    """
    match settings:
        case LocalSettings():
            from distributed.system import MEMORY_LIMIT

            return settings.memory or MEMORY_LIMIT
        case BatchSettings():
            return settings.memory // settings.workers
        case MpiSettings():
            return settings.memory
        case AddressSettings():
            return None


def _require_extra(kind: str, extra: str, *modules: str) -> None:
    missing = [module.replace("_", "-") for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        command = f"pip install '.[{extra}]'"
        raise UsageError(f"cluster={kind} needs {' and '.join(missing)}; in a clone of kernel-spectra, run: {command}")


def _network(fields: Fields) -> Network:
    return Network(fields.word("interface"), fields.flag("tls"))


def _address_settings(fields: Fields) -> AddressSettings:
    example = "a scheduler's address, such as tcp://10.0.0.5:8786 or tls://10.0.0.5:8786"
    address = fields.text("address") or ""
    if not re.fullmatch(r"((tcp|tls|wss?)://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", address):
        fields.refuse("address", example)
    tls = Fields(fields.mapping("tls"), "cluster.tls")
    ca_file, cert, key = tls.file("ca_file"), tls.file("cert"), tls.file("key")
    tls.refuse_unknown()
    if ca_file or cert or key:
        if not (ca_file and cert):
            raise UsageError("cluster.tls needs both ca_file and cert, and key too unless it is in the cert's file")
        if "://" not in address:
            address = f"tls://{address}"
        if not address.startswith(("tls://", "wss://")):
            fields.refuse("address", "a tls:// address when cluster.tls is set")
    return AddressSettings(address, fields.count("threads"), fields.seconds("timeout") or 30, ca_file, cert, key)


def _batch_settings(system: str, fields: Fields) -> BatchSettings:
    walltime = fields.seconds("walltime") or fields.refuse("walltime", "a time such as 2h")
    # The margin covers the job's start-up, and the hand-over of results at its end.
    latest = walltime - min(walltime // 4, 300)
    lifetime = fields.seconds("lifetime") or latest
    if lifetime > latest:
        fields.refuse("lifetime", f"at most {latest}s, to end inside a cluster.walltime of {walltime}s")
    network = _network(fields)
    settings = BatchSettings(
        system=system,
        jobs=fields.count("jobs") or 1,
        workers=fields.count("workers") or 1,
        threads=fields.count("threads") or 1,
        memory=fields.size("memory") or fields.refuse("memory", "a size such as 16GB"),
        walltime=walltime,
        lifetime=lifetime,
        queue=None if system == "htcondor" else fields.word("queue"),
        account=fields.word("account"),
        prologue=fields.lines("prologue"),
        directives=fields.lines("directives"),
        python=fields.text("python"),
        directory=fields.path("directory") or fields.refuse("directory", "a folder that the compute nodes can see"),
        network=network,
        worker_interface=fields.word("worker_interface") or network.interface,
        options=fields.mapping("options"),
    )
    if set(str(settings.directory)) & set('"%$\\'):
        raise UsageError(f"cluster.directory is {settings.directory}, but job headers can't hold \" % $ or \\")
    if system == "htcondor" and not all("=" in line for line in settings.directives):
        fields.refuse("directives", "a list of lines of the form 'name = value'")
    if not isinstance(settings.options.get("job_directives_skip", []), list):
        # dask-jobqueue would take each letter of a text for a directive to skip.
        raise UsageError("cluster.options.job_directives_skip must be a list, such as [--mem]")
    cores = settings.workers * settings.threads
    if system == "sge" and cores > 1 and not any(line.startswith("-pe ") for line in settings.directives):
        fields.refuse("directives", f"a list with your site's way to get {cores} cores, such as '-pe smp {cores}'")
    return settings
