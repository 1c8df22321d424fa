"""Add measures to the rows of a store."""

import os
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_workflows.analysis.reader import Store
from spectral_workflows.config.compose import compose_config
from spectral_workflows.config.measures import read_measures
from spectral_workflows.config.settings import read_execution
from spectral_workflows.driver.compared_rows import is_compared, measuring_jobs
from spectral_workflows.driver.estimate import plan_work, print_estimate
from spectral_workflows.driver.execute import fill_store
from spectral_workflows.driver.missing import Work, lacking_measures, named_for_store
from spectral_workflows.driver.refusals import check_labels
from spectral_workflows.driver.signals import catch_interrupts
from spectral_workflows.driver.stored_cells import StoredCells, StoredRow
from spectral_workflows.driver.stored_runs import cells_of, sweep_record
from spectral_workflows.driver.summary import print_measured
from spectral_workflows.driver.sweep import as_driver
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.cell import Cell
from spectral_workflows.measures.base import Measure
from spectral_workflows.measures.learning import BEST_FIT, NOT_AFTER_TRAINING
from spectral_workflows.store.codes import coded
from spectral_workflows.store.row import Row
from spectral_workflows.store.shards import sweep_hash, warn_of_unmerged
from spectral_workflows.store.snapshot import Snapshot
from spectral_workflows.store.writer import open_writer
from spectral_workflows.tasks.job import Job

_ROWS_AT_A_TIME = 2**18


def measure_store(
    location: str, measures: str, filters: Sequence[str], overrides: Sequence[str], config_dir: str | None
) -> int:
    """`overrides` choose the cluster. Returns how many cells had a failure."""
    config = compose_config([f"measures={measures}", *overrides], config_dir)
    with as_driver(config), catch_interrupts() as interrupts:
        execution = read_execution(config, location)
        find_work = partial(_unmeasured, read_measures(config.values["measures"]), filters, execution.store)
        if Snapshot.find(execution.store):
            warn_of_unmerged(execution.store)
        if execution.dry_run:
            print_estimate(execution, plan_work(execution, find_work, Snapshot.open(execution.store)))
            return 0
        provenance = {"measured": config.values["measures"], "overrides": ["measure", measures, *filters, *overrides]}
        command = [
            "measure",
            location,
            measures,
            *filters,
            *overrides,
            *["--config-dir", config_dir] * bool(config_dir),
        ]
        provenance |= {"command": command, "directory": os.getcwd()}
        tally = fill_store(execution, find_work, provenance, interrupts)
        print_measured(execution.store, tally)
        return tally.failed


def dismiss_failures(location: str, name: str, filters: Sequence[str]) -> int:
    """Forget that the measure of this name failed, on the rows where it did. Returns how many those are."""
    name = name.rpartition(":")[2]
    if not any(each == name and record.error for each, record in Snapshot.open(location).records()):
        raise UsageError(f"no row of {location} has an error of {name}: give the name with which the error starts")
    words = [name, *filters, "--dismiss"]
    with open_writer(location, {"overrides": ["measure", *words], "command": ["measure", location, *words]}) as writer:
        numbers = Store(writer.found).frame([*filters, f"error~{name}: "], []).index.unique().tolist()
        amended = {
            number: (row, Row({}, {}, {each: record for each, record in row.records.items() if each != name}))
            for number, row in zip(numbers, writer.found.rows(numbers), strict=True)
            if name in row.records and row.records[name].error
        }
        writer.commit_changes([], amended)
    return len(amended)


def _unmeasured(
    measures: tuple[Measure, ...], filters: Sequence[str], location: str, snapshot: Snapshot | None
) -> Work:
    store = Store(snapshot := snapshot or Snapshot.open(location))
    chosen = store.frame([*filters, "status=ok"], []).index.unique().to_numpy()
    if not len(chosen):
        raise UsageError(f"{location} has no finished rows" + f" that match {' '.join(filters)}" * bool(filters))
    work = Work()
    if BEST_FIT in measures and (snapshot.take("epoch", chosen) >= 0).any():
        work.warnings.append(NOT_AFTER_TRAINING)
    measures = named_for_store(measures, snapshot, work)
    for numbers in _whole_cells(snapshot, chosen):
        work.add(_jobs(store, StoredCells(snapshot, numbers), measures), snapshot)
    return work


def _jobs(store: Store, stored: StoredCells, measures: tuple[Measure, ...]) -> list[Job]:
    jobs, need_cells = [], {}
    for key in stored.positions:
        rows = stored.rows_of(key)
        if is_compared(store, rows[-1].number):
            jobs += measuring_jobs(store, rows, measures)
        elif unmeasured := lacking_measures(rows, measures):
            jobs.append(Job(None, key, rows[-1].cell, unmeasured=tuple(unmeasured)))
            if jobs[-1].needs.beyond_the_store:
                need_cells[key] = rows[-1].number
    cells = _cells_again(store, need_cells)
    return [_with_cell(job, cells[job.key], stored.rows_of(job.key)) if job.key in cells else job for job in jobs]


def _whole_cells(snapshot: Snapshot, rows: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
    """Some of the rows at a time, each with the others of its cell, and as near the store's order as that allows."""
    keys = coded(snapshot.pieces("key", rows)).codes
    parts = np.unique(keys, return_index=True)[1][keys] // _ROWS_AT_A_TIME
    return (rows[parts == part] for part in np.unique(parts))


def _cells_again(store: Store, rows: dict[str, int]) -> dict[str, Cell | None]:
    """The cell of each key, from the config of the run that stored a row of it. The shards of a sweep share theirs."""
    runs = store.snapshot.take("run", np.array(list(rows.values()), np.intp)).tolist()
    records = {run: sweep_record(store, run) for run in dict.fromkeys(runs)}
    sweeps = {run: (sweep_hash(each["config"]), each["directory"], each["config_dir"]) for run, each in records.items()}
    cells: dict[str, Cell | None] = dict.fromkeys(rows)
    for sweep, first in {sweep: run for run, sweep in sweeps.items()}.items():
        cells |= cells_of(records[first], {key for key, run in zip(rows, runs, strict=True) if sweeps[run] == sweep})
    return cells


def _with_cell(job: Job, cell: Cell | None, rows: Sequence[StoredRow]) -> Job:
    bases = (cell.basis(), cell.basis(of_format_1=True)) if cell else ()
    numbers = {row.number for row in job.unmeasured}
    if stale := [row.number for row in rows if row.number in numbers and row.basis not in bases]:
        raise UsageError(
            f"the data, the activation or the numerics have changed since row {stale[0]} was stored, so its "
            "network can't be drawn again: run its sweep again, or leave it out with a filter"
        )
    assert cell is not None
    check_labels(cell, [each for row in job.unmeasured for each in row.measures])
    return job._replace(cell=cell)
