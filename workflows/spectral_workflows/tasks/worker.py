"""What Dask calls on a worker."""

import pickle
from collections.abc import Mapping
from itertools import count
from typing import TYPE_CHECKING, Any, cast

from distributed import WorkerPlugin, get_worker
from distributed.utils import sync

from spectral_workflows.numerics import require_numerics

if TYPE_CHECKING:
    from spectral_workflows.inputs import Dataset, InputSpec

_TASKS_IN_A_GROUP = 256


class SweepData(WorkerPlugin):
    """A sweep's data files. As a plugin they reach each worker once, late and restarted ones too."""

    def __init__(self, datasets: "Mapping[InputSpec, Dataset]") -> None:
        self.datasets = datasets


def group_of(task: str) -> str:
    """The scheduler can't delete an entry of its metadata, so entries are kept in groups that the driver empties."""
    return str(int(task) // _TASKS_IN_A_GROUP)


def run_task(run: str, task: str, numerics: int | str, batch: bytes) -> bytes:
    """Takes and returns bytes, since Dask would walk through every cell and array of anything else.

    The scheduler's metadata carries what the driver must know before the task ends, and if its worker dies.
    """
    require_numerics(numerics)
    from spectral_workflows.tasks.batch import BatchRun
    from spectral_workflows.tasks.rows import measuring
    from spectral_workflows.tasks.watch import Report, WatchedSteps  # It loads Numba, which the driver doesn't need.

    worker, numbers = get_worker(), count()

    def tell(value: Any, *keys: str) -> None:
        sync(worker.loop, worker.scheduler.set_metadata, keys=[run, group_of(task), *keys], value=value)

    def report(state: Report) -> None:
        if state.rows:
            tell(pickle.dumps(state.rows), "rows", task, str(next(numbers)))
        expired = [(step, measuring.get(thread, "")) for step, thread in state.expired.items()]
        tell({"running": list(state.running.items()), "expired": expired}, "overdue", task)

    tell(worker.address, "begun", task)
    datasets = cast(SweepData, worker.plugins[run]).datasets if run in worker.plugins else {}
    work = BatchRun(pickle.loads(batch), datasets)
    rows = WatchedSteps(work.steps, work.run_step, report, work.batch.time_limit).run()
    return pickle.dumps(work.outcome(rows), pickle.HIGHEST_PROTOCOL)
