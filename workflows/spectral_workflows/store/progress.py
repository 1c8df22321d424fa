"""Which cells a store has done, which failed, and which its runs have yet to reach."""

from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from spectral_workflows.store.location import Location
from spectral_workflows.store.row import decode_records
from spectral_workflows.store.snapshot import Snapshot

# For each cell hash, the (kernel, layer, simulated) of its results.
Finished = dict[str, frozenset[tuple[str, int, bool]]]


def finished_cells(location: Location) -> Finished:
    """What a run would find finished, without creating or locking the store."""
    snapshot = Snapshot.find(location)
    return {} if snapshot is None else finished_in(snapshot)


def finished_in(snapshot: Snapshot) -> Finished:
    rows = snapshot.frame(["key", "cell", "kernel", "layer", "simulated", "status"], snapshot.current)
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
    """Counts of cells. One that failed, or whose measure did, counts as failed and not as still to do."""

    done: int
    failed: pd.DataFrame  # `key` and `error` of one row for each failed cell, indexed by row number
    to_do: int  # of the latest run that was not a merge
    computed_by_run: dict[str, int]
    left_by_run: dict[str, int]  # planned by the run, and reached neither by it nor by a later one


def progress_of(snapshot: Snapshot) -> Progress:
    rows = snapshot.frame(["key", "cell", "run", "status", "error", "measured"])
    current = rows.iloc[snapshot.current]
    faulty = (current.status != "ok") | (current.error != "")
    failed = current[faulty].drop_duplicates("key", keep="last")

    order = {run: position for position, run in enumerate(snapshot.runs)}
    measured = rows[rows.measured != ""]
    measuring = {text: [each.run for each in decode_records(text).values()] for text in measured.measured.unique()}
    measured = measured[["cell"]].assign(run=measured.measured.map(measuring)).explode("run")
    reached = pd.concat([rows[["cell", "run"]], measured], ignore_index=True).drop_duplicates()
    last_reached = reached.run.map(order).groupby(reached.cell).max()
    plan = pd.DataFrame({name: snapshot.variable(f"planned_{name}") for name in ("cell", "run")}, dtype=object)
    left = plan[~(last_reached.reindex(plan.cell).to_numpy(float) >= plan.run.map(order).to_numpy(float))]

    sweeps = [run for run, record in snapshot.runs.items() if "merged" not in record]
    waiting = left.cell[left.run.isin(sweeps[-1:]) & ~left.cell.isin(failed.cell)]
    unfinished = current.key[faulty | current.cell.isin(waiting)]
    return Progress(
        done=current.key.nunique() - unfinished.nunique(),
        failed=failed[["key", "error"]],
        to_do=len(waiting),
        computed_by_run=reached.run.value_counts().to_dict(),
        left_by_run=left.run.value_counts().to_dict(),
    )
