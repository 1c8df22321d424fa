"""The unit of work that a worker runs."""

import pickle
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import cloudpickle

from spectral_workflows.grid.cell import Cell
from spectral_workflows.grid.request import Request
from spectral_workflows.inputs import Dataset, InputSpec
from spectral_workflows.store.row import Row
from spectral_workflows.tasks.experiment import Experiment
from spectral_workflows.tasks.laws import LawKey, SolvedLaw, distribution_law, solve_law
from spectral_workflows.tasks.rows import Job, failed_rows

Compute = Callable[[Job, Request, Experiment, MutableMapping[LawKey, SolvedLaw]], list[Row]]

_LONGEST_CAUSE = 500


@dataclass(frozen=True)
class Batch:
    request: Request
    compute: Compute
    jobs: Sequence[Job]
    #: Laws to solve ahead of the batches that share them, each with a cell that has it.
    ahead: Mapping[LawKey, Cell]
    #: Laws that were solved elsewhere. They stay pickled in the driver, which only passes them on.
    given: Mapping[LawKey, bytes]
    #: Laws to send back, because other batches need them too.
    wanted: Sequence[LawKey]


@dataclass(frozen=True)
class Outcome:
    rows: list[Row]
    laws: dict[LawKey, bytes]


def run_batch(batch: Batch, datasets: Mapping[InputSpec, Dataset]) -> Outcome:
    """A cell that raises becomes failed rows, and the others go on."""
    laws = {key: pickle.loads(pickled) for key, pickled in batch.given.items()}
    for key, cell in batch.ahead.items():
        # A cell that needs the law will try again, and fail with the cause.
        with suppress(Exception):
            laws[key] = solve_law(key, distribution_law(cell))
    rows = []
    for job in batch.jobs:
        experiment = Experiment(job.cell, datasets.get(job.cell.input))
        try:
            rows += batch.compute(job, batch.request, experiment, laws)
        except (Exception, SystemExit) as error:
            rows += failed_rows(job, " ".join(f"{type(error).__name__}: {error}".split())[:_LONGEST_CAUSE])
    return Outcome(rows, {key: cloudpickle.dumps(laws[key]) for key in batch.wanted if key in laws})
