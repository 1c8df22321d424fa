"""What a run prints: its estimate, or its errors, failures, warnings and figures."""

import sys
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import pandas as pd
from dask.utils import format_bytes, format_time
from rich import box
from rich.console import Console
from rich.table import Table

from spectral_workflows.clusters import job_script, worker_memory
from spectral_workflows.config.settings import Settings
from spectral_workflows.driver.plan import Plan
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.cell import Cell, describe
from spectral_workflows.grid.request import KERNELS
from spectral_workflows.store import Store, open_store
from spectral_workflows.store.provenance import redact
from spectral_workflows.store.summary import varying

_MOST_TABLE_ROWS = 12
_MOST_TABLE_AXES = 3
_MOST_MESSAGES = 3


def print_estimate(settings: Settings, cells: int, plan: Plan) -> None:
    to_do = len(plan.jobs)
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
    rows = store.frame(
        columns=["key", "cell", "kernel", "layer", "depth", "epoch", "status", "error", "note", "ks", "w1"]
    )
    rows = rows[rows.key.isin(cells.keys())]
    current = rows.cell.isin({cell.result_hash(key, settings.request) for key, cell in cells.items()})
    stale, rows = int((~current).sum()), rows[current]

    reused = len(cells) - computed - failed
    print(
        f"{_cells(len(cells))} in {settings.store}: {computed:,} computed, {reused:,} already done, {failed:,} failed."
    )
    compared = rows[(rows.layer == rows.depth) & (rows.epoch <= 0) & rows.w1.notna()]
    if len(compared):
        _print_errors(store, compared)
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

    try:
        paths = tuple(draw_figures(open_store(settings.store), settings.figures))
    except (UsageError, OSError) as error:
        print(f"warning: the results are stored, but no figures were drawn: {error}", file=sys.stderr)
        return ()
    for path in paths:
        print(f"Figure: {path}")
    return paths


def _print_errors(store: Store, rows: pd.DataFrame) -> None:
    parameters = store.frame(columns=[name for name in store.parameters if name != "seed"]).loc[rows.index]
    differing = varying(parameters, parameters.columns)
    # As many axes as keep the table short, n before all. The others are averaged over.
    axes: list[str] = []
    for name in sorted(differing, key=lambda name: name != "n"):
        if len(axes) < _MOST_TABLE_AXES and len(parameters[[*axes, name]].drop_duplicates()) <= _MOST_TABLE_ROWS:
            axes.append(name)
    averaged = [name for name in differing if name not in axes]
    axes = [name for name in axes if name != "n"] + ["n"] * ("n" in axes or "n" not in differing)
    kernels = [kernel for kernel in KERNELS if (rows.kernel == kernel).any()]

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in axes:
        table.add_column(
            name, justify="right" if pd.api.types.is_numeric_dtype(parameters[name]) else "left", overflow="fold"
        )
    for kernel in kernels:
        table.add_column(f"{kernel}\nKS      W1", justify="right", no_wrap=True)
    groups = rows.groupby([parameters[name] for name in axes], dropna=False) if axes else [((), rows)]
    for values, group in groups:
        means = group.groupby("kernel")[["ks", "w1"]].mean().reindex(kernels)
        table.add_row(
            *map(_label, values), *(f"{ks:.4f}  {w1:.4f}".replace("nan", "     -") for ks, w1 in means.values)
        )
    print(f"\nDistance from the limit law at the last layer, mean over {', '.join(['seed', *averaged])}:\n")
    Console(markup=False, highlight=False, emoji=False).print(table)
    print()


def _cells(count: int) -> str:
    return "1 cell" if count == 1 else f"{count:,} cells"


def _label(value: object) -> str:
    if pd.isna(value) or value in ("", -1):
        return "-"
    return f"{value:g}" if isinstance(value, float) else str(value)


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
