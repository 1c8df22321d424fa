"""Compute what a store lacks."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from spectral_workflows.clusters import open_cluster, worker_memory
from spectral_workflows.clusters.settings import LocalSettings
from spectral_workflows.config.settings import Settings
from spectral_workflows.driver.dispatch import Dispatcher, open_dispatcher
from spectral_workflows.driver.ledger import Ledger
from spectral_workflows.driver.line import Line
from spectral_workflows.driver.missing import check_replacements, missing_jobs, read_stored
from spectral_workflows.driver.plan import Plan, make_plan
from spectral_workflows.driver.progress import show_progress
from spectral_workflows.driver.signals import Interrupts, children_deaf_to_ctrl_c
from spectral_workflows.grid.cell import Cell
from spectral_workflows.inputs import Dataset, InputSpec, load_dataset
from spectral_workflows.store import open_writer
from spectral_workflows.tasks.batch import Compute
from spectral_workflows.tasks.rows import compute_rows

# How long the driver may go without looking at signals, the cluster and the commit clock.
_TICK_SECONDS = 0.2


def fill_store(
    settings: Settings,
    cells: Mapping[str, Cell],
    provenance: Mapping[str, Any],
    interrupts: Interrupts,
    compute: Compute = compute_rows,
) -> tuple[int, int]:
    """Returns how many cells were computed, and how many failed."""
    request, memory = settings.request, worker_memory(settings.cluster)
    # Planned before the store is made, so that a sweep which is refused leaves nothing behind.
    stored = read_stored(settings.store)
    plan = make_plan(missing_jobs(cells, request, stored), request, memory)
    warning = check_replacements(plan.jobs, stored)
    with open_writer(settings.store, {**provenance, "cells": len(cells)}) as writer:
        if writer.finished() != stored.finished:
            stored = read_stored(settings.store)
            plan = make_plan(missing_jobs(cells, request, stored), request, memory)
            warning = check_replacements(plan.jobs, stored)
        if warning:
            print(warning, file=sys.stderr)
        writer.plan([job.result_hash for job in plan.jobs])
        ledger = Ledger(writer, settings.sweep)
        if plan.tasks:
            _execute(plan, settings, ledger, interrupts, compute)
    return ledger.computed, ledger.failed


def _execute(plan: Plan, settings: Settings, ledger: Ledger, interrupts: Interrupts, compute: Compute) -> None:
    """However this ends, short of kill -9, what has arrived is committed before the cluster closes."""
    datasets = _load_datasets(plan)
    line = Line(plan, compute)
    total = len(plan.jobs)
    opening = open_cluster(settings.cluster, plan.most_at_once(worker_memory(settings.cluster)))
    with interrupts.deferred(), ExitStack() as stack:
        # Dask can't close a local cluster that is half started. Any other may take long to answer, so it isn't awaited.
        with children_deaf_to_ctrl_c() if isinstance(settings.cluster, LocalSettings) else interrupts.deferred(False):
            try:
                cluster = stack.enter_context(opening)
            except RuntimeError:
                interrupts.raise_if_received()  # A SIGTERM to the whole group ends the workers too.
                raise
        dispatcher = stack.enter_context(open_dispatcher(cluster, line, datasets))
        report = stack.enter_context(show_progress(total))
        try:
            while line and not interrupts.received:
                # Workers get their next tasks before the driver turns to the disk.
                dispatcher.send()
                ledger.commit_if_due()
                report(ledger.computed + ledger.failed, ledger.failed, cluster.poll(len(line)))
                _collect(dispatcher, ledger, _TICK_SECONDS)
            _collect(dispatcher, ledger, 0)
        finally:
            ledger.commit()
    if interrupts.received:
        print(f"Stopped with {ledger.computed:,} of {total:,} cells stored. The same command resumes.", file=sys.stderr)
        interrupts.raise_if_received()


def _collect(dispatcher: Dispatcher, ledger: Ledger, timeout: float) -> None:
    for rows in dispatcher.receive(timeout):
        ledger.add(rows)


def _load_datasets(plan: Plan) -> dict[InputSpec, Dataset]:
    """Says how each file was read, so that a header or a label column taken wrongly shows at once."""
    datasets = {}
    for spec in dict.fromkeys(job.cell.input for job in plan.jobs):
        if (dataset := load_dataset(spec)) is not None:
            print(spec.summary, file=sys.stderr)
            datasets[spec] = dataset
    return datasets
