"""Bringing the rows of several stores into one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spectral_workflows.errors import UsageError
from spectral_workflows.store.batch import Batch, convert
from spectral_workflows.store.columns import IDENTITY
from spectral_workflows.store.layout import ROWS, Layout, count_name, read_layout
from spectral_workflows.store.location import Location, open_storage
from spectral_workflows.store.snapshot import Snapshot
from spectral_workflows.store.writer import Writer, check_appendable, open_writer

# About how many numbers one commit copies, which bounds the memory of a merge.
BATCH_VALUES = 2**24


@dataclass(frozen=True)
class Merged:
    added: int  # rows
    skipped: int  # rows for which the store has, or another source gave, one as good
    conflicts: (
        int  # cells that were computed from different data, code or numerics, or with other spikes, ridges or extras
    )


def merge_stores(sources: Sequence[Location], target: Location) -> Merged:
    """Append to `target` each current row of the sources that is the best of its key, kernel, layer and epoch.

    The basis of the latest run wins, as it would had all runs shared a store. Within a basis ok beats failed, simulated
    beats theory alone, the latest run's cell hash beats others, and otherwise the first one stays.
    """
    snapshots = [Snapshot.open(source) for source in sources]
    layouts = [snapshot.layout for snapshot in snapshots]
    for snapshot in snapshots:
        check_appendable(snapshot.layout, snapshot.storage.location)
    _check_types([read_layout(open_storage(target)) or Layout.empty(), *layouts])

    with open_writer(target, {"merged": [snapshot.storage.location for snapshot in snapshots]}) as writer:
        candidates = _candidates([writer.snapshot(), *snapshots])
        winners = _winners(candidates)
        for position, snapshot in enumerate(snapshots, start=1):
            _copy_runs(snapshot, writer)
            for rows in _batches(snapshot, np.sort(winners[ROWS][winners.source == position])):
                writer.append(_batch(snapshot, rows, writer.snapshot().layout))

    added = int((winners.source > 0).sum())
    versions = candidates.groupby(list(IDENTITY)).cell.transform("nunique")
    return Merged(added, int((candidates.source > 0).sum()) - added, candidates.key[versions > 1].nunique())


def _check_types(layouts: Sequence[Layout]) -> None:
    kinds: dict[str, tuple[bool, bool]] = {}
    for layout in layouts:
        for name, variable in layout.variables.items():
            kind = (variable.dimensions == [ROWS], variable.dtype.kind in "OU")
            if kinds.setdefault(name, kind) != kind:
                raise UsageError(f"can't merge: the stores hold different types of value under the name {name}")


def _candidates(snapshots: Sequence[Snapshot]) -> pd.DataFrame:
    frames = []
    for position, snapshot in enumerate(snapshots):
        rows = snapshot.frame(
            [*IDENTITY, "basis", "cell", "run", "status", "simulated"], snapshot.current
        ).reset_index()
        started = pd.Series({run: record["started"] for run, record in snapshot.runs.items()}, dtype=object)
        frames.append(rows.assign(source=position, started=rows.run.map(started), ok=rows.status == "ok"))
    return pd.concat(frames, ignore_index=True)


def _winners(candidates: pd.DataFrame) -> pd.DataFrame:
    age = candidates.started.rank(method="dense")
    latest = {
        f"latest_{version}": age.groupby([candidates[name] for name in (*IDENTITY, version)]).transform("max")
        for version in ("basis", "cell")
    }
    ranked = candidates.assign(**latest).sort_values(
        ["latest_basis", "ok", "simulated", "latest_cell", "source"], ascending=[False, False, False, False, True]
    )
    return ranked.drop_duplicates(list(IDENTITY))


def _copy_runs(source: Snapshot, writer: Writer) -> None:
    """The provenance and the plans of the runs that the target lacks, in one commit."""
    known = writer.snapshot().runs
    new = [run for run in source.runs if run not in known]
    if new:
        planned = pd.Series(source.variable("planned_run")).isin(new).to_numpy()
        plan = {name: source.variable(name)[planned] for name in ("planned_cell", "planned_run")}
        writer.add_runs([source.runs[run] for run in new], plan)


def _batches(source: Snapshot, rows: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
    """Cut the rows only where the key changes, so that a killed merge leaves whole cells."""
    layout = source.layout
    sizes = len(layout.along_rows) + sum(source.variable(count_name(name))[rows] for name in layout.arrays)
    keys = source.variable("key")[rows]
    cells = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    filled = np.cumsum(sizes)[cells - 1] // BATCH_VALUES
    if len(rows):
        yield from np.split(rows, cells[np.diff(filled, prepend=0) > 0])


def _batch(source: Snapshot, rows: NDArray[np.intp], target: Layout) -> Batch:
    batch = Batch(len(rows))
    for name in source.layout.along_rows:
        items = source.variable(name)[rows]
        if name in target.variables and target.variables[name].dtype != items.dtype:
            items = convert(name, target.variables[name], items.tolist())
        batch.items[name] = items
    for name in source.layout.arrays:
        filled = rows[batch.items[count_name(name)] > 0].tolist()
        batch.items[name] = np.concatenate([np.empty(0), *(source.array(name, row) for row in filled)])
    batch.new = {name: source.layout.variables[name].resized(0) for name in batch.items if name not in target.variables}
    return batch
