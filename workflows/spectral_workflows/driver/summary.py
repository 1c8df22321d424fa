"""What a run prints: its estimate, or its errors, failures, warnings and figures."""

import sys
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import pandas as pd
from dask.utils import format_bytes, format_time

from spectral_workflows.analysis.reader import open_store
from spectral_workflows.clusters import job_script, worker_memory
from spectral_workflows.config.settings import Execution, Settings
from spectral_workflows.driver.missing import Work
from spectral_workflows.driver.plan import Plan
from spectral_workflows.driver.results import Tally
from spectral_workflows.driver.tables import print_tables, print_test_errors
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.cell import Cell
from spectral_workflows.grid.expand import Grid
from spectral_workflows.store.provenance import redact

_MOST_MESSAGES = 3
# Drawing reads every column of every row, which would take more memory than the sweep did.
_MOST_ROWS_DRAWN = 100_000
_SELECTED_SHARE = 0.2  # of that, from a larger store


def print_inputs(grid: Grid) -> None:
    for spec in dict.fromkeys(grid.axes["input"]):
        if not spec.synthetic:
            print(spec.summary, file=sys.stderr)


def print_estimate(execution: Execution, cells: int | None, work: Work, plan: Plan) -> None:
    """`cells` is the size of the grid, if there is one."""
    to_do, measured = len(work.jobs), sum(not job.slots for job in work.jobs)
    if cells is None:
        print(f"Dry run in {execution.store}: {_cells(to_do)} to measure.")
    else:
        counts = f"{cells - to_do:,} done, {to_do:,} to do{_only(measured)}"
        print(f"Dry run of {_cells(cells)} in {execution.store}: {counts}.")
    for remark in work.remarks:
        print(remark, file=sys.stderr)
    if to_do:
        peak, memory = max(task.bytes for task in plan.tasks), worker_memory(execution.cluster)
        allowed = "" if memory is None else f", of {format_bytes(memory)} allowed"
        print(f"Estimated CPU time: {format_time(plan.seconds)}")
        print(f"Estimated peak memory: {format_bytes(peak)} for the largest cell{allowed}")
    if script := job_script(execution.cluster):
        print(f"\nEach job would run:\n\n{redact(script)}")


def print_results(location: str, cells: Mapping[str, Cell], tally: Tally) -> None:
    """Of this sweep's cells only: the store may hold others."""
    store = open_store(location)
    rows = store.frame(columns=["key", "basis", "layer", "depth", "simulated", "error", "note"])
    rows = rows[rows.key.isin(cells.keys())]
    current = rows.basis == rows.key.map(lambda key: cells[key].basis())
    stale, rows = int((~current).sum()), rows[current]

    reused = len(cells) - tally.computed - tally.failed
    print(
        f"{_cells(len(cells))} in {location}: {tally.computed:,} computed{_only(tally.measured)}, {reused:,} already "
        f"done, {tally.failed:,} failed."
    )
    _print_outcomes(tally)
    if len(simulated := rows.index[(rows.layer == rows.depth) & rows.simulated]):
        print_tables(store, simulated)
    print_test_errors(store, rows.index[rows.layer == rows.depth])
    sys.stdout.flush()
    _print_messages("warning", rows[rows.note != ""], "note", cells)
    if stale:
        print(
            f"warning: {stale:,} rows that this run did not ask for were computed from other data, code or settings; "
            "ask for their kernels and layers to renew them",
            file=sys.stderr,
        )
    if tally.failed:
        _print_failures(rows, cells)


def print_measured(location: str, tally: Tally) -> None:
    if not tally.outcomes:
        print(f"Nothing to do: those rows of {location} are measured already.")
    _print_outcomes(tally)
    sys.stdout.flush()
    if tally.failed:
        _print_failures(open_store(location).frame(["status=ok"], ["key", "error"]), {})


def print_figures(settings: Settings) -> tuple[Path, ...]:
    if settings.figures is None:
        return ()
    from spectral_workflows.figures import draw_figures
    from spectral_workflows.figures.selection import select_rows

    store = open_store(settings.execution.store)
    selection = None
    if len(store.snapshot.current) > _MOST_ROWS_DRAWN:
        selection = select_rows(store, int(_SELECTED_SHARE * _MOST_ROWS_DRAWN))
        print(f"The figures show {selection.statement}. To choose others: kernel-spectra figures STORE FILTER ...")
    try:
        paths = tuple(draw_figures(store, settings.figures, selection=selection))
    except (UsageError, OSError) as error:
        print(f"warning: the results are stored, but no figures were drawn: {error}", file=sys.stderr)
        return ()
    for path in paths:
        print(f"Figure: {path}")
    return paths


def _cells(count: int) -> str:
    return "1 cell" if count == 1 else f"{count:,} cells"


def _only(measured: int) -> str:
    return f" ({measured:,} only for measures)" if measured else ""


def _print_outcomes(tally: Tally) -> None:
    for name in dict.fromkeys(name for name, _ in tally.outcomes):
        others = [
            f"{count:,} {each}" for each in ("without a value", "failed") if (count := tally.outcomes[name, each])
        ]
        print(", ".join([f"{name}: {tally.outcomes[name, 'measured']:,} rows measured", *others]) + ".")


def _print_failures(rows: pd.DataFrame, cells: Mapping[str, Cell]) -> None:
    _print_messages("failed", rows[rows.error != ""], "error", cells)
    print("The same command tries what failed again.", file=sys.stderr)


def _print_messages(heading: str, rows: pd.DataFrame, column: str, cells: Mapping[str, Cell]) -> None:
    """One line for each kind of message. Those that differ only in their numbers are of one kind."""
    rows = rows.drop_duplicates(["key", column])
    kinds = rows.groupby(rows[column].str.replace(r"-?\d[\d.]*(e[+-]?\d+)?", "", regex=True), sort=False)
    for _, group in islice(kinds, _MOST_MESSAGES):
        count, first = group.key.nunique(), group.iloc[0]
        others = f", and {count - 1:,} more" if count > 1 else ""
        cell = f": {cells[first.key]}" if first.key in cells else ""
        print(f"{heading}: {first[column]} [row {first.name}{cell}{others}]", file=sys.stderr)
    if len(kinds) > _MOST_MESSAGES:
        print(
            f"{heading}: {len(kinds) - _MOST_MESSAGES} other kinds are in the store's {column} column", file=sys.stderr
        )
