"""Compute what a store lacks."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from spectral_workflows.clusters import open_cluster, worker_memory
from spectral_workflows.clusters.settings import LocalSettings
from spectral_workflows.config.settings import Execution
from spectral_workflows.driver.estimate import FindWork, plan_work, warn_of_walltime
from spectral_workflows.driver.missing import consulting, with_stored_values
from spectral_workflows.driver.plan import Plan
from spectral_workflows.driver.queue import TaskQueue
from spectral_workflows.driver.results import ResultBuffer, Tally
from spectral_workflows.driver.signals import Interrupts, children_deaf_to_ctrl_c
from spectral_workflows.grid.axes import PARAMETER_COLUMNS
from spectral_workflows.inputs import load_dataset
from spectral_workflows.store.additions import Additions
from spectral_workflows.store.merge import copy_rows
from spectral_workflows.store.snapshot import Snapshot
from spectral_workflows.store.writer import Writer, open_writer
from spectral_workflows.tasks.batch import Compute
from spectral_workflows.tasks.rows import compute_rows

if TYPE_CHECKING:
    from spectral_workflows.driver.dispatch import Dispatcher

# How long the driver may go without looking at signals, the cluster and the commit clock.
_TICK_SECONDS = 0.2


def fill_store(
    execution: Execution,
    find_work: FindWork,
    provenance: Mapping[str, Any],
    interrupts: Interrupts,
    compute: Compute = compute_rows,
) -> Tally:
    # Planned before the store is made, so that a sweep which is refused leaves nothing behind.
    snapshot = Snapshot.find(execution.store)
    work = plan_work(execution, find_work, snapshot)
    seen, snapshot = _state(snapshot), None
    with open_writer(
        execution.store, {**provenance, **({} if work.cells is None else {"cells": work.cells})}
    ) as writer:
        for location, rows in work.borrowed.items():
            with consulting(location, execution.merged_store):
                copy_rows(Snapshot.open(location), np.concatenate(rows), writer)
        writer.found = writer.snapshot()
        if work.borrowed or _state(writer.found) != seen:
            work = plan_work(execution, find_work, writer.found)
        for remark in work.remarks():
            print(remark, file=sys.stderr)
        warn_of_walltime(work.plan.longest_on_cpu, execution.cluster)
        _rename_bases(writer, work.renamed_bases)
        writer.declare(PARAMETER_COLUMNS)
        writer.plan(work.plan.result_hashes())
        results = ResultBuffer(writer, provenance.get("sweep", ""))
        results.tally.cells = work.cells or 0
        if work.plan:
            _execute(work.plan, execution, writer.found, results, interrupts, compute)
    return results.tally


def _state(snapshot: Snapshot | None) -> Any:
    """Changes with any commit that gives the store a row or a measure."""
    if snapshot is None or not snapshot.layout.rows:
        return None
    return [snapshot.layout.variables[name].attrs.get("checksums") for name in ("key", "measured")]


def _rename_bases(writer: Writer, renamed: Mapping[str, str]) -> None:
    if renamed:
        bases = writer.snapshot().variable("basis")
        numbers = np.flatnonzero(np.isin(bases, list(renamed)))
        bases[numbers] = [renamed[basis] for basis in bases[numbers]]
        writer.append(Additions(amended={"basis": (numbers, bases[numbers])}))


def _execute(
    plan: Plan, execution: Execution, found: Snapshot, results: ResultBuffer, interrupts: Interrupts, compute: Compute
) -> None:
    """However this ends, short of kill -9, what has arrived is committed before the cluster closes."""
    # A run with nothing to do doesn't wait for Dask.
    from spectral_workflows.driver.dispatch import open_dispatcher
    from spectral_workflows.driver.progress import show_progress

    datasets = {spec: dataset for spec in plan.inputs if (dataset := load_dataset(spec)) is not None}
    tasks, total, tally = TaskQueue(plan, compute, execution.time_limit), plan.cells, results.tally
    settings = plan.equip(execution.cluster)
    opening = open_cluster(settings, plan.most_at_once(worker_memory(settings)), plan.peak)
    with interrupts.deferred(), ExitStack() as stack:
        # Dask can't close a local cluster that is half started. Any other may take long to answer, so it isn't awaited.
        with children_deaf_to_ctrl_c() if isinstance(execution.cluster, LocalSettings) else interrupts.deferred(False):
            try:
                cluster = stack.enter_context(opening)
            except RuntimeError:
                interrupts.raise_if_received()  # A SIGTERM to the whole group ends the workers too.
                raise
        prepare = partial(with_stored_values, snapshot=found)
        dispatcher = stack.enter_context(open_dispatcher(cluster, tasks, datasets, prepare))
        report = stack.enter_context(show_progress(total))
        try:
            while tasks and not interrupts.received:
                # Workers get their next tasks before the driver turns to the disk.
                dispatcher.send()
                results.commit_if_due()
                report(tally.computed + tally.failed, tally.failed, cluster.poll(len(tasks)))
                _collect(dispatcher, results, _TICK_SECONDS)
            _collect(dispatcher, results, 0)
        finally:
            results.commit()
    if interrupts.received:
        print(f"Stopped with {tally.computed:,} of {total:,} cells stored. The same command resumes.", file=sys.stderr)
        interrupts.raise_if_received()


def _collect(dispatcher: "Dispatcher", results: ResultBuffer, timeout: float) -> None:
    for rows in dispatcher.receive(timeout):
        results.add(rows)
