"""What is left to do, what it will cost, and how it is cut into tasks."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from dask.utils import format_bytes
from numpy.typing import NDArray

import spectral_core as sc
from spectral_core.simulation import Cost
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.cell import Cell, LawKey, one_or_each
from spectral_workflows.measures.base import Needs
from spectral_workflows.tasks.job import Job

# One core's pace, for estimates only.
_LAW_SECONDS = 6e-3
_LAW_SECONDS_PER_LAYER = 3e-4
_UNCENTRED_SECONDS_PER_LAYER = {"ck": 0.01, "ntk": 0.1}
_CELL_SECONDS = 3e-4
_COMPARISON_SECONDS = 3e-3
_EIGENVECTOR_SECONDS_PER_CUBE = 2.5e-10
_SAMPLE_FLOPS_PER_SECOND = 2e10

# A task costs Dask a few milliseconds, and a killed worker loses a whole one. A small sweep is cut finer.
_TASK_SECONDS = (0.2, 0.5)
_TASKS_IN_A_SMALL_SWEEP = 64
_MOST_ROWS_IN_A_TASK = 500
_DRAWS = Needs.SAMPLES | Needs.NETWORK


@dataclass(eq=False)
class Task:
    """Cells that run one after another on a worker, or laws to solve ahead of them."""

    jobs: list[Job] = field(default_factory=list)
    seconds: float = 0.0
    bytes: int = 0
    ahead: dict[LawKey, Cell] = field(default_factory=dict)
    #: How many workers have died while running it.
    deaths: int = 0

    def laws(self) -> dict[LawKey, Cell]:
        return {key: job.cell for job in self.jobs if job.cell for key in job.law_keys()}

    def describe(self, step: int) -> str:
        """One of its cells or laws; or with -1, all of them."""
        steps = [f"the cell {job}" for job in self.jobs] or [
            f"a limit law of the cell {cell}" for cell in self.ahead.values()
        ]
        return (
            steps[step]
            if step >= 0 or len(steps) == 1
            else f"one of a batch of {len(steps)}, which starts with {steps[0]}"
        )


@dataclass(frozen=True)
class Plan:
    tasks: list[Task]
    #: For each law that several tasks need, by its key's hash, how many do. The keys themselves would fill the driver.
    shared_laws: dict[int, int]
    seconds: float

    @property
    def jobs(self) -> list[Job]:
        return [job for task in self.tasks for job in task.jobs]

    def most_at_once(self, memory: int | None) -> int:
        """How many tasks could ever run together in that much memory."""
        totals = np.cumsum(sorted(task.bytes for task in self.tasks))
        return max(1, len(totals) if memory is None else int((totals <= memory).sum()))


def make_plan(jobs: Sequence[Job], memory: int | None) -> Plan:
    """Big cells come first, so that none is left to run alone at the end. Equal ones stay in the grid's order,
    or in the store's if they read from it.
    """
    costed = sorted(((*_cost(job), job) for job in jobs), key=lambda entry: (-entry[0], _first_stored(entry[2])))
    _, largest, job = max(costed, key=lambda entry: entry[1], default=(0, 0, None))
    if job and memory is not None and largest > memory:
        cheaper = "kernels=ck" if job.cell and job.cell.train else "grid.dtype=float32"
        raise UsageError(
            f"the cell {job} needs about {format_bytes(largest)}, and a worker has "
            f"{format_bytes(memory)}: lower grid.n or the width, set {cheaper}, or raise cluster.memory"
        )
    rough_total = sum(seconds + _LAW_SECONDS for seconds, _, _ in costed)
    target = float(np.clip(rough_total / _TASKS_IN_A_SMALL_SWEEP, *_TASK_SECONDS))
    tasks, hashes, law_seconds = _cut(costed, target)
    distinct, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    shared = dict(zip(distinct[counts > 1].tolist(), counts[counts > 1].tolist(), strict=True))
    return Plan(tasks, shared, sum(seconds for seconds, _, _ in costed) + float(law_seconds[first].sum()))


def law_cost(key: LawKey) -> float:
    return _LAW_SECONDS + key.depth * (
        _LAW_SECONDS_PER_LAYER if key.centred else _UNCENTRED_SECONDS_PER_LAYER[key.kernel]
    )


def _cut(
    costed: Iterable[tuple[float, int, Job]], target: float
) -> tuple[list[Task], NDArray[np.int64], NDArray[np.float64]]:
    """The tasks, and the hash and cost of each task's distinct laws."""
    tasks: list[Task] = []
    hashes, law_seconds = array("q"), array("d")
    seen: set[LawKey] = set()
    rows = 0
    for seconds, size, job in costed:
        if not tasks or tasks[-1].seconds + seconds > target or rows >= _MOST_ROWS_IN_A_TASK:
            tasks.append(Task())
            seen, rows = set(), 0
        task = tasks[-1]
        task.jobs.append(job)
        task.seconds += seconds
        task.bytes = max(task.bytes, size)
        rows += len(job.slots) + len(job.unmeasured)
        for key in job.law_keys():
            if key not in seen:
                seen.add(key)
                hashes.append(hash(key))
                law_seconds.append(law_cost(key))
                task.seconds += law_seconds[-1]
    return tasks, np.asarray(hashes), np.asarray(law_seconds)


def _first_stored(job: Job) -> int:
    return job.unmeasured[0].number if job.unmeasured else -1


def _cost(job: Job) -> tuple[float, int]:
    """Seconds on one core, less the laws, and peak bytes."""
    seconds, size = _CELL_SECONDS * (1 + len(job.unmeasured)), 0
    if (cell := job.cell) is None:
        return seconds, size
    needs, rows = job.needs, len(job.slots) + len(job.unmeasured)
    if Needs.HELD_OUT in needs and (cell.teacher == "none" or cell.has_own_input_law):
        needs |= Needs.SAMPLES | Needs.EIGENVECTORS
    if needs & _DRAWS or cell.has_own_input_law:
        size = 3 * 8 * cell.n * cell.d0
    if cell.has_own_input_law:
        small = min(cell.n, cell.d0)
        seconds += (2 + 2 * bool(cell.remove_pcs)) * small**2 * max(cell.n, cell.d0) / _SAMPLE_FLOPS_PER_SECOND
    if Needs.NETWORK in needs and cell.train:
        shape = (cell.n, cell.d0, cell.actual_widths)
        seconds, size = seconds + cell.train.seconds(*shape), size + cell.train.bytes(*shape)
        if "ntk" in job.kernels:
            ntk_seconds, ntk_bytes = cell.train.ntk_cost(*shape, cell.actual_outputs)
            seconds, size = seconds + ntk_seconds, size + ntk_bytes
    elif Needs.NETWORK in needs:
        layers = cell.normalize, cell.parametrisation, cell.skip, cell.layer_norm
        cost = _simulation_cost(cell.n, cell.d0, cell.actual_widths, job.kernels, cell.outputs, cell.dtype, *layers)
        seconds += cost.seconds + _COMPARISON_SECONDS * rows
        size = max(size, cost.bytes)
        if ("ntk", cell.depth) in job.slots:  # Its finite law, which no other cell shares.
            seconds += law_cost(LawKey("ntk", cell.depth, (), cell.normalize))
        if Needs.HELD_OUT in needs:
            both = _simulation_cost(2 * cell.n, cell.d0, cell.actual_widths, job.kernels, 1, cell.dtype, *layers)
            seconds, size, needs = seconds + both.seconds, size + both.bytes, needs | Needs.EIGENVECTORS
    if Needs.EIGENVECTORS in needs:
        # Of the input, and of each simulated kernel: two sets and LAPACK's workspace at a time.
        seconds += _EIGENVECTOR_SECONDS_PER_CUBE * cell.n**3 * (1 + (Needs.NETWORK in needs) * rows)
        size += 6 * 8 * cell.n**2
    return seconds, size


@lru_cache(maxsize=4096)
def _simulation_cost(
    n: int,
    d0: int,
    widths: tuple[int, ...],
    kernels: tuple[str, ...],
    outputs: int,
    dtype: str,
    normalize: bool,
    parametrisation: str,
    skip: tuple[float, ...],
    layer_norm: tuple[bool, ...],
) -> Cost:
    return sc.estimate_cost(
        n,
        d0,
        widths,
        kernels=kernels,
        outputs=outputs,
        dtype=dtype,
        normalize=normalize,
        parametrisation=parametrisation,
        skip=one_or_each(skip),
        layer_norm=one_or_each(layer_norm),
    )
