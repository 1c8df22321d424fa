"""A GPU for each worker. As a worker's `preload`, this hides the others from it."""

import importlib.util
import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from functools import cache
from typing import Any

from spectral_workflows.clusters.directives import gpus_asked
from spectral_workflows.clusters.settings import BatchSettings, ClusterSettings, LocalSettings
from spectral_workflows.errors import UsageError

GPU_PRELOAD = "spectral_workflows.clusters.gpus"
# An allowance for CUDA's context and its libraries' code.
_CUDA_BYTES = 2**30
_PRINT_SIZES = """
import sys, numpy
from spectral_core import BackendError
from spectral_core.simulation.backends import open_backend
try:
    open_backend("cuda", numpy.dtype(float))
except BackendError as error:
    sys.exit(str(error))
from torch import cuda
print([cuda.get_device_properties(index).total_memory for index in range(cuda.device_count())])
"""


def lacks_pytorch(settings: ClusterSettings) -> bool:
    """Only where the workers run this Python. Others say so before their first cell."""
    ours = isinstance(settings, LocalSettings) or (
        isinstance(settings, BatchSettings) and settings.python == shlex.quote(sys.executable)
    )
    return ours and importlib.util.find_spec("torch") is None


def with_gpus(settings: ClusterSettings) -> ClusterSettings:
    """Only a local cluster needs GPUs on this machine. Workers that others start keep the ones that they were given."""
    if isinstance(settings, BatchSettings):
        if settings.system == "slurm" and 0 < (asked := gpus_asked(settings.directives) or 0) < settings.workers:
            raise UsageError(
                f"each worker needs a GPU of its own, and cluster.directives ask for {asked}: ask for "
                f"{settings.workers}, or lower cluster.workers from {settings.workers} to {asked}"
            )
        return replace(settings, gpus=settings.workers)
    if not isinstance(settings, LocalSettings):
        return settings
    count = len(local_gpu_sizes())
    if (settings.workers or 0) > count:
        raise UsageError(
            f"each worker needs a GPU of its own, and this machine shows {count}: lower cluster.workers from "
            f"{settings.workers} to {count}"
        )
    return replace(settings, gpus=count)


def gpu_memory(settings: ClusterSettings) -> int | None:
    """The most bytes that one cell may take on its GPU, if that is known. It may be given to the smallest."""
    size = min(local_gpu_sizes()) if isinstance(settings, LocalSettings) else getattr(settings, "gpu_memory", None)
    return size and max(0, size - _CUDA_BYTES)


@cache
def local_gpu_sizes() -> list[int]:
    """Asked in another process, since PyTorch would take the driver's memory and hold on to a GPU."""
    asked = subprocess.run([sys.executable, "-P", "-c", _PRINT_SIZES], capture_output=True, text=True, check=False)
    if asked.returncode:
        cause = (asked.stderr.strip() or "PyTorch crashed when it was asked for its GPUs").splitlines()[-1]
        raise UsageError(cause.replace("backend=", "grid.backend="))
    return list(json.loads(asked.stdout.splitlines()[-1]))


def slurm_request(settings: BatchSettings) -> list[str]:
    """Nothing if the user's directives ask for GPUs in their own way."""
    wanted = settings.gpus and gpus_asked(settings.directives) is None
    return [f"--gpus-per-node={settings.gpus}"] if wanted else []


def dask_setup(worker: Any) -> None:
    """CUDA reads the variable when it is first used. A worker keeps its name, and so its GPU, when it is restarted."""
    # Local workers are named 0, 1, …, and those of a job job7-0, job7-1, … or, if there is one, job7.
    last = str(worker.name).rpartition("-")[2]
    index = int(last) if last.isdigit() else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    own = [str(index)] if visible is None else visible.split(",")[index : index + 1]
    os.environ["CUDA_VISIBLE_DEVICES"] = "".join(own).strip()
