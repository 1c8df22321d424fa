"""Which cells a store has done, which failed, and which its runs have yet to reach."""

from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from spectral_workflows.store.layout import read_layout
from spectral_workflows.store.location import Location, open_storage
from spectral_workflows.store.snapshot import Snapshot

# For each cell hash, the (kernel, layer, simulated) of its results.
Finished = dict[str, frozenset[tuple[str, int, bool]]]


def finished_cells(location: Location) -> Finished:
    """What a run would find finished, without creating or locking the store."""
    storage = open_storage(location)
    layout = read_layout(storage)
    return {} if layout is None else finished_in(Snapshot(storage, layout))


def finished_in(snapshot: Snapshot) -> Finished:
    rows = snapshot.frame(["key", "cell", "kernel", "layer", "simulated", "status"])
    # A layer's epochs are committed together, so its last row speaks for them all.
    rows = rows.drop_duplicates(["key", "kernel", "layer"], keep="last")
    rows = rows[rows.status == "ok"]
    results = defaultdict(list)
    for cell, *result in zip(*(rows[name].tolist() for name in ("cell", "kernel", "layer", "simulated")), strict=True):
        results[cell].append(tuple(result))
    # A large grid has only a few distinct sets, so its cells share them.
    shared: dict[frozenset[tuple[str, int, bool]], frozenset[tuple[str, int, bool]]] = {}
    return {cell: shared.setdefault(found := frozenset(each), found) for cell, each in results.items()}


@dataclass(frozen=True)
class Progress:
    """Counts of cells. A failed cell that awaits another try counts as failed, and not as still to do."""

    done: int
    failed: pd.DataFrame  # `key` and `error` of one row for each failed cell, indexed by row number
    to_do: int  # of the latest run that was a sweep
    computed_by_run: dict[str, int]
    left_by_run: dict[str, int]  # planned by the run, and reached neither by it nor by a later one


def progress_of(snapshot: Snapshot) -> Progress:
    rows = snapshot.frame(["key", "cell", "run", "status", "error"])
    current = rows.iloc[snapshot.current]
    failed = current[current.status != "ok"].drop_duplicates("key", keep="last")

    order = {run: position for position, run in enumerate(snapshot.runs)}
    last_reached = rows.run.map(order).groupby(rows.cell).max()
    plan = pd.DataFrame({name: snapshot.variable(f"planned_{name}") for name in ("cell", "run")}, dtype=object)
    left = plan[~(last_reached.reindex(plan.cell).to_numpy(float) >= plan.run.map(order).to_numpy(float))]

    sweeps = [run for run, record in snapshot.runs.items() if "merged" not in record]
    waiting = left.cell[left.run.isin(sweeps[-1:]) & ~left.cell.isin(failed.cell)]
    unfinished = current.key[(current.status != "ok") | current.cell.isin(waiting)]
    return Progress(
        done=current.key.nunique() - unfinished.nunique(),
        failed=failed[["key", "error"]],
        to_do=len(waiting),
        computed_by_run=rows.groupby("run").cell.nunique().to_dict(),
        left_by_run=left.run.value_counts().to_dict(),
    )
