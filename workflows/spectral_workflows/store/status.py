"""What `kernel-spectra status` reports."""

from typing import Any, TextIO

import pandas as pd

from spectral_workflows.store.lock import Holder
from spectral_workflows.store.output import printable, write_table
from spectral_workflows.store.progress import progress_of
from spectral_workflows.store.snapshot import Snapshot
from spectral_workflows.store.storage.base import reporting

SHOWN_CAUSES = 10
SHOWN_RUNS = 10
EXAMPLE_COLUMNS = ("activation", "depth", "input", "n", "seed")


def store_status(snapshot: Snapshot) -> dict[str, Any]:
    """Counts of cells, the causes of failure from the commonest down, and the runs from the oldest on."""
    progress = progress_of(snapshot)
    causes = progress.failed.error.value_counts()
    examples = progress.failed.drop_duplicates("error")
    details = snapshot.frame(["error", *EXAMPLE_COLUMNS], examples.index.to_numpy()).reset_index().set_index("error")
    return {
        "store": snapshot.storage.location,
        "format_version": snapshot.layout.attrs["format_version"],
        "rows": len(snapshot.current),
        "superseded_rows": snapshot.layout.rows - len(snapshot.current),
        "done": progress.done,
        "failed": len(progress.failed),
        "to_do": progress.to_do,
        "writer": _writer(snapshot),
        "failures": [
            {"error": error, "cells": count, "example": example}
            for (error, count), example in zip(
                causes.items(), details.loc[causes.index].to_dict("records"), strict=True
            )
        ],
        "runs": [
            {**record, "computed": progress.computed_by_run.get(run, 0), "left": progress.left_by_run.get(run, 0)}
            for run, record in snapshot.runs.items()
        ],
    }


def write_status(status: dict[str, Any], out: TextIO) -> None:
    def say(line: str = "") -> None:
        print(printable(line), file=out)

    say("{store}: {rows} rows, and {superseded_rows} superseded (format version {format_version})".format(**status))
    say("cells: {done} done, {failed} failed, {to_do} still to do".format(**status))
    if status["writer"]:
        say(f"locked by {status['writer']}")

    if failures := status["failures"]:
        say()
        for failure in failures[:SHOWN_CAUSES]:
            say(f"{failure['cells']} failed: {failure['error']}")
            say("  for example " + " ".join(f"{name}={value}" for name, value in failure["example"].items()))
        if len(failures) > SHOWN_CAUSES:
            say(f"and {len(failures) - SHOWN_CAUSES} other causes; query the store with status=failed")

    if runs := status["runs"]:
        say()
        write_table(pd.DataFrame(map(_run_line, runs[-SHOWN_RUNS:])), out)
        if len(runs) > SHOWN_RUNS:
            say(f"and {len(runs) - SHOWN_RUNS} earlier runs; --format json gives all")
        say()
        say("latest run: " + ", ".join(f"{name} {version}" for name, version in runs[-1]["versions"].items()))


def _run_line(run: dict[str, Any]) -> dict[str, Any]:
    return {
        "run": run["run"],
        "started (UTC)": run["started"][:19].replace("T", " "),
        "host": run["host"],
        "sweep": run.get("sweep", ""),
        "computed": run["computed"],
        "left": run["left"],
        "settings": " ".join(["merge", *run["merged"]] if "merged" in run else run.get("overrides", ())),
    }


def _writer(snapshot: Snapshot) -> str | None:
    with reporting("read", snapshot.storage):
        holder = Holder.decode(snapshot.storage.holder() or b"")
    return None if holder is None or holder.is_alive() is False else str(holder)
