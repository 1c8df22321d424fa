"""What a run prints: its estimate, or its errors, failures, warnings and figures."""

import sys
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import pandas as pd
from dask.utils import format_bytes, format_time

from spectral_workflows.clusters import job_script, worker_memory
from spectral_workflows.config.settings import Settings
from spectral_workflows.driver.plan import Plan
from spectral_workflows.driver.tables import print_tables
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.cell import Cell, describe
from spectral_workflows.store import open_store
from spectral_workflows.store.provenance import redact

_MOST_MESSAGES = 3
# Drawing reads every column of every row, which would take more memory than the sweep did.
_MOST_ROWS_DRAWN = 100_000


def print_estimate(settings: Settings, cells: int, plan: Plan) -> None:
    to_do = len(plan.jobs)
    for spec in dict.fromkeys(settings.grid.axes["input"]):
        if not spec.synthetic:
            print(spec.summary, file=sys.stderr)
    print(f"Dry run of {_cells(cells)} in {settings.store}: {cells - to_do:,} done, {to_do:,} to do.")
    if to_do:
        peak, memory = max(task.bytes for task in plan.tasks), worker_memory(settings.cluster)
        allowed = "" if memory is None else f", of {format_bytes(memory)} allowed"
        print(f"Estimated CPU time: {format_time(plan.seconds)}")
        print(f"Estimated peak memory: {format_bytes(peak)} for the largest cell{allowed}")
    if script := job_script(settings.cluster):
        print(f"\nEach job would run:\n\n{redact(script)}")


def print_results(settings: Settings, cells: Mapping[str, Cell], computed: int, failed: int) -> None:
    """Of this sweep's cells only: the store may hold others."""
    store = open_store(settings.store)
    rows = store.frame(columns=["key", "cell", "basis", "layer", "depth", "simulated", "status", "error", "note"])
    rows = rows[rows.key.isin(cells.keys())]
    request = settings.request
    if request.spikes is None and not (request.ridges or request.extras):
        current = rows.basis == rows.key.map(lambda key: cells[key].basis())
    else:
        current = rows.cell.isin({cell.result_hash(key, request) for key, cell in cells.items()})
    stale, rows = int((~current).sum()), rows[current]

    reused = len(cells) - computed - failed
    print(
        f"{_cells(len(cells))} in {settings.store}: {computed:,} computed, {reused:,} already done, {failed:,} failed."
    )
    if len(simulated := rows.index[(rows.layer == rows.depth) & rows.simulated]):
        print_tables(store, simulated)
    sys.stdout.flush()
    _print_messages("warning", rows[rows.note != ""], "note", cells)
    if stale:
        print(
            f"warning: {stale:,} rows that this run did not ask for were computed from other data, code or settings; "
            "ask for their kernels and layers to renew them",
            file=sys.stderr,
        )
    if failed:
        _print_messages("failed", rows[rows.status == "failed"], "error", cells)
        print("The same command tries the failed cells again.", file=sys.stderr)


def print_figures(settings: Settings) -> tuple[Path, ...]:
    if settings.figures is None:
        return ()
    from spectral_workflows.figures import draw_figures

    store = open_store(settings.store)
    if len(store.frame(columns=[])) > _MOST_ROWS_DRAWN:
        print(f"Over {_MOST_ROWS_DRAWN:,} rows: choose some to draw with kernel-spectra figures STORE FILTER ...")
        return ()
    try:
        paths = tuple(draw_figures(store, settings.figures))
    except (UsageError, OSError) as error:
        print(f"warning: the results are stored, but no figures were drawn: {error}", file=sys.stderr)
        return ()
    for path in paths:
        print(f"Figure: {path}")
    return paths


def _cells(count: int) -> str:
    return "1 cell" if count == 1 else f"{count:,} cells"


def _print_messages(heading: str, rows: pd.DataFrame, column: str, cells: Mapping[str, Cell]) -> None:
    """One line for each kind of message. Those that differ only in their numbers are of one kind."""
    rows = rows.drop_duplicates(["key", column])
    kinds = rows.groupby(rows[column].str.replace(r"-?\d[\d.]*(e[+-]?\d+)?", "", regex=True), sort=False)
    for _, group in islice(kinds, _MOST_MESSAGES):
        count, first = group.key.nunique(), group.iloc[0]
        others = f", and {count - 1:,} more" if count > 1 else ""
        print(f"{heading}: {first[column]} [row {first.name}: {describe(cells[first.key])}{others}]", file=sys.stderr)
    if len(kinds) > _MOST_MESSAGES:
        print(
            f"{heading}: {len(kinds) - _MOST_MESSAGES} other kinds are in the store's {column} column", file=sys.stderr
        )
