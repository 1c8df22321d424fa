"""What Dask calls on a worker."""

import pickle
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from distributed import WorkerPlugin, get_worker
from distributed.utils import sync

from spectral_workflows.clusters import require_numerics

if TYPE_CHECKING:
    from spectral_workflows.inputs import Dataset, InputSpec


class SweepData(WorkerPlugin):
    """A sweep's data files. As a plugin they reach each worker once, late and restarted ones too."""

    def __init__(self, datasets: "Mapping[InputSpec, Dataset]") -> None:
        self.datasets = datasets


def run_task(run: str, task: str, numerics: int, batch: bytes) -> bytes:
    """Takes and returns bytes, since Dask would walk through every cell and array of anything else."""
    require_numerics(numerics)
    from spectral_workflows.tasks.batch import run_batch

    worker = get_worker()
    # If this worker dies, the mark tells the driver which of the tasks that it held had begun.
    sync(worker.loop, worker.scheduler.set_metadata, keys=[run, task], value=worker.address)
    datasets = cast(SweepData, worker.plugins[run]).datasets if run in worker.plugins else {}
    return pickle.dumps(run_batch(pickle.loads(batch), datasets), pickle.HIGHEST_PROTOCOL)
