"""What `kernel-spectra status` reports."""

from typing import Any

from spectral_workflows.store.lock import Holder
from spectral_workflows.store.progress import progress_of
from spectral_workflows.store.salvage import check_quickly
from spectral_workflows.store.snapshot import Snapshot
from spectral_workflows.store.storage.base import reporting

EXAMPLE_COLUMNS = ("activation", "depth", "input", "n", "seed")


def store_status(snapshot: Snapshot) -> dict[str, Any]:
    """Counts of cells, the causes of failure from the commonest down, and the runs from the oldest on."""
    check_quickly(snapshot)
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


def _writer(snapshot: Snapshot) -> str | None:
    with reporting("read", snapshot.storage):
        holder = Holder.decode(snapshot.storage.holder() or b"")
    return None if holder is None or holder.is_alive() is False else str(holder)
