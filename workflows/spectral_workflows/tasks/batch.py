"""The unit of work that a worker runs."""

import os
import pickle
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import cloudpickle
import numpy as np

from spectral_core import BackendError
from spectral_core.limit.engines import always_compile
from spectral_core.simulation.backends import open_backend
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.cell import Cell, LawKey
from spectral_workflows.inputs import Dataset, InputSpec
from spectral_workflows.store.row import Row
from spectral_workflows.tasks.compared import ComparedExperiment
from spectral_workflows.tasks.experiment import Experiment
from spectral_workflows.tasks.job import Job
from spectral_workflows.tasks.rows import cause_of, failed_rows

Compute = Callable[[Job, Experiment | None], list[Row]]


@dataclass(frozen=True)
class Batch:
    """Jobs, or else laws to solve ahead of the batches that share them. Either are its steps, numbered from 0."""

    compute: Compute
    jobs: Sequence[Job]
    #: Each law with a cell that has it.
    ahead: Sequence[tuple[LawKey, Cell]]
    #: Laws that were solved elsewhere. They stay pickled in the driver, which only passes them on.
    given: Mapping[LawKey, bytes]
    #: Laws to send back, because other batches need them too.
    wanted: Sequence[LawKey]
    #: The most seconds that a step may take.
    time_limit: float | None = None


@dataclass(frozen=True)
class Outcome:
    #: By step.
    rows: dict[int, list[Row]]
    laws: dict[LawKey, bytes]


class BatchRun:
    def __init__(self, batch: Batch, datasets: Mapping[InputSpec, Dataset]) -> None:
        always_compile()
        self.batch, self._datasets = batch, datasets
        self.steps = len(batch.jobs) + len(batch.ahead)
        self._laws = {key: pickle.loads(pickled) for key, pickled in batch.given.items()}
        # A worker with no PyTorch or no GPU stops the sweep, where it would otherwise fail every cell.
        for backend in {job.backend for job in batch.jobs}:
            try:
                open_backend(backend, np.dtype(float))
            except BackendError as error:
                cause = str(error).replace("backend=", "grid.backend=")
                if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # As for a worker that its job has no GPU left for.
                    cause += "; a job must ask for a GPU for each of its cluster.workers"
                raise UsageError(f"the worker on {socket.gethostname()} can't simulate: {cause}") from None

    def run_step(self, step: int) -> list[Row]:
        """A cell that raises becomes failed rows."""
        if self.batch.ahead:
            key, owner = self.batch.ahead[step]
            # A cell that needs the law will try again, and fail with the cause.
            with suppress(Exception, SystemExit):
                Experiment(owner, None, (), self._laws).law(key)
            return []
        job = self.batch.jobs[step]
        try:
            cell = job.cell
            experiment = Experiment(cell, self._datasets.get(cell.input), job.kernels, self._laws) if cell else None
            return self.batch.compute(job, ComparedExperiment(job.compared) if job.compared else experiment)
        except BaseException as error:
            return failed_rows(job, cause_of(error))

    def outcome(self, rows: dict[int, list[Row]]) -> Outcome:
        return Outcome(
            rows, {key: cloudpickle.dumps(self._laws[key]) for key in self.batch.wanted if key in self._laws}
        )
