"""Bringing the rows of several stores into one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spectral_workflows.errors import UsageError
from spectral_workflows.store.additions import Additions, convert
from spectral_workflows.store.columns import COLUMNS, IDENTITY, Column
from spectral_workflows.store.copies import as_originals, file_cells, originals
from spectral_workflows.store.layout import ROWS, Layout, Variable, column_variable, count_name
from spectral_workflows.store.location import Location
from spectral_workflows.store.row import Row
from spectral_workflows.store.salvage import Salvage
from spectral_workflows.store.snapshot import Snapshot
from spectral_workflows.store.union import gains
from spectral_workflows.store.writer import Writer, open_writer

# About how many numbers one commit copies, which bounds the memory of a merge.
BATCH_VALUES = 2**24


@dataclass(frozen=True)
class Merged:
    added: int  # rows
    skipped: int  # rows for which the store has, or another source gave, one as good
    conflicts: int  # cells that were computed from different data, code or numerics
    joined: int = 0  # rows that took measures or columns from another
    left_behind: tuple[str, ...] = ()  # users' variables that are not columns
    pooled: tuple[str, ...] = ()  # a sentence for each input that was there under several paths


def merge_stores(sources: Sequence[Location], target: Location) -> Merged:
    """Give `target` the best current row of each key, kernel, layer and epoch, with the measures of all its equals.

    The basis of the latest run wins, as it would had all runs shared a store. Within a basis ok beats failed, simulated
    beats theory alone, a refreshed row beats its original, and otherwise the first one stays. The same numbers under
    several paths become one input, under the first path.
    """
    return merge_snapshots([Snapshot.open(source) for source in sources], target)


def merge_snapshots(sources: Sequence[Snapshot], target: Location) -> Merged:
    salvaging = isinstance(sources[0], Salvage)
    existing = Snapshot.find(target)
    stores = [*([existing] if existing else []), *sources]
    _check_agreement(stores)
    _refuse_other_arrays(stores)
    locations = [source.storage.location for source in sources]
    command = ["verify", *locations, "--salvage"] if salvaging else ["merge", *locations, "--out"]
    with open_writer(target, {"merged": locations, "command": [*command, str(target)]}) as writer:
        snapshots = [writer.snapshot(), *sources]
        started = {run: time for snapshot in snapshots for run, time in snapshot.started.items()}
        candidates = _candidates(snapshots, started)
        winners, donors = _choose(candidates)
        copies, pooled = originals(file_cells(snapshots, [snapshot.current for snapshot in snapshots]))
        if pooling := len(copies) > 0 and not salvaging:  # A salvage must resume under each row's own path.
            winners, donors = _choose_among_copies(winners, donors, copies)
        for position, source in enumerate(sources, 1):
            passed_over = candidates[(candidates.source == position) & ~candidates.index.isin(winners.index)]
            _copy_runs_and_variables(source, writer, passed_over)
        snapshots[0] = writer.snapshot()
        joined = 0
        for position, snapshot in enumerate(snapshots):
            chosen = winners[winners.source == position].sort_values(ROWS)
            if position == 0:
                chosen = chosen[chosen.place.isin(donors.place)]
            for part in _batches(snapshot, chosen):
                if part.place.isin(donors.place).any():
                    joined += _join(part, donors[donors.place.isin(part.place)], snapshots, started, writer)
                else:
                    additions = _copied(snapshot, part[ROWS].to_numpy(), writer.snapshot().layout)
                    if pooling:
                        paths = writer.snapshot().layout.variables["input"]
                        additions.items["input"] = convert("input", paths, part.input.tolist())
                    _refuse_if_overtaken(sources)
                    writer.append(additions)

    added = int((winners.source > 0).sum())
    versions = candidates.groupby("place")[["basis", "run"]].transform("nunique").min(axis=1)
    kept = snapshots[0].layout.variables
    others = {name for source in sources for name in source.layout.variables if name not in kept and name != ROWS}
    skipped, conflicts = int((candidates.source > 0).sum()) - added, candidates.key[versions > 1].nunique()
    return Merged(added, skipped, conflicts, joined, tuple(sorted(others)), pooled)


def _check_agreement(snapshots: Sequence[Snapshot]) -> None:
    kinds: dict[str, tuple[bool, bool, str]] = {}
    identities: dict[str, str] = {}
    for snapshot in snapshots:
        for name, variable in snapshot.layout.variables.items():
            if ROWS in variable.dimensions and not variable.is_column:
                raise UsageError(f"can't merge {snapshot.storage.location}: its variable {name} is not a column")
            text = variable.is_column and variable.dtype.kind in "OU"
            kind = (variable.is_column, text, variable.attrs.get("measure", ""))
            if kinds.setdefault(name, kind) != kind:
                raise UsageError(f"can't merge: the stores hold different types of value under the name {name}")
        for name, record in snapshot.records():
            if identities.setdefault(name, record.identity) != record.identity:
                raise UsageError(
                    f"can't merge: {name} is {identities[name]} in one store, and {record.identity} in another"
                )


def _refuse_other_arrays(snapshots: Sequence[Snapshot]) -> None:
    """Two files that were compared under one model's name are no versions of one result, so neither may win."""
    frames = []
    for snapshot in snapshots:
        if "model" in snapshot.layout.columns:
            compared = snapshot.current[snapshot.take("model", snapshot.current) != ""]
            frames.append(
                snapshot.frame([*IDENTITY, "cell", "model"], compared).assign(store=snapshot.storage.location)
            )
    rows = pd.concat(frames).drop_duplicates([*IDENTITY, "cell"]) if frames else pd.DataFrame(columns=list(IDENTITY))
    for _, clash in rows[rows.duplicated(list(IDENTITY), keep=False)].groupby(list(IDENTITY)):
        raise UsageError(
            f"can't merge: model={clash.model.iloc[0]} epoch={clash.epoch.iloc[0]} was compared from different arrays "
            f"in {' and '.join(clash.store)}; compare one of them again under another model="
        )


def _candidates(snapshots: Sequence[Snapshot], started: Mapping[str, str]) -> pd.DataFrame:
    """Every current row. Two that have the same `holdings` have nothing to give each other."""
    frames = []
    for position, snapshot in enumerate(snapshots):
        rows = snapshot.frame(
            [*IDENTITY, "cell", "input", "basis", "run", "status", "simulated", "measured"], snapshot.current
        )
        rows["version"] = snapshot.row_versions()[rows.index]
        holdings = pd.util.hash_array(rows.measured.to_numpy())
        for name in snapshot.layout.columns:
            if not (variable := snapshot.layout.variables[name]).ours and name not in COLUMNS:
                items = snapshot.variable(name)[rows.index]
                holdings += pd.util.hash_array(np.array([name], object)) * (
                    (items == items) & (items != variable.default)
                )
        frames.append(rows.reset_index().assign(source=position, holdings=holdings, upgraded=not snapshot.derived))
    rows = pd.concat(frames, ignore_index=True)
    age = rows.run.map(started).fillna("").rank(method="dense")
    return rows.assign(place=rows.groupby(list(IDENTITY), sort=False).ngroup(), age=age, ok=rows.status == "ok")


def _choose(candidates: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The best row at each place, and the other rows that may have something to add to it."""
    ranked = candidates.assign(latest=candidates.groupby(["place", "basis"]).age.transform("max")).sort_values(
        ["latest", "ok", "simulated", "version", "upgraded", "source"], ascending=[*[False] * 5, True]
    )
    best = ranked.groupby("place")[["basis", "run", "holdings"]].transform("first")
    # A store's upgrade renames a basis, so copies of one row may differ in it.
    equal = (ranked.basis == best.basis) | (ranked.run == best.run)
    return ranked.drop_duplicates("place"), ranked[equal & ranked.ok & (ranked.holdings != best.holdings)]


def _choose_among_copies(
    winners: pd.DataFrame, donors: pd.DataFrame, copies: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Of the same result under several paths the best stays, and the others add to it. Each takes the first path."""
    pooled = as_originals(winners, copies)
    same = winners.groupby([pooled.key, "basis", "kernel", "layer", "epoch"], sort=False).ngroup()
    best, others = _choose(winners.assign(input=pooled.input, place=same))
    donors = donors.assign(place=donors.place.map(pd.Series(same.to_numpy(), winners.place)))
    return best, pd.concat([donors, others])


def _join(
    winners: pd.DataFrame,
    donors: pd.DataFrame,
    snapshots: Sequence[Snapshot],
    started: Mapping[str, str],
    writer: Writer,
) -> int:
    """Commit one store's winners with what the donors add. Returns how many gained."""
    source, numbers = winners.source.iloc[0], winners[ROWS].tolist()
    rows = dict(zip(winners.place, snapshots[source].rows(numbers), strict=True))
    for row, path in zip(rows.values(), winners.input if source else (), strict=False):
        row.columns["input"] = path
    gained = {place: Row({}, {}, row.records) for place, row in rows.items()}
    for position, group in donors.sort_values(ROWS).groupby("source"):
        for place, donor in zip(group.place, snapshots[position].rows(group[ROWS].tolist()), strict=True):
            gained[place] = gained[place].updated(gains(rows[place].updated(gained[place]), donor, started))
    changed = {
        place for place, each in gained.items() if each.columns or each.arrays or each.records != rows[place].records
    }
    _refuse_if_overtaken(snapshots[1:])
    if source:
        writer.commit_changes([row.updated(gained[place]) for place, row in rows.items()], {})
    else:
        places = zip(numbers, rows, strict=True)
        writer.commit_changes([], {number: (rows[at], gained[at]) for number, at in places if at in changed})
    return len(changed)


def _refuse_if_overtaken(sources: Sequence[Snapshot]) -> None:
    for source in sources:
        if source.overtaken:
            raise UsageError(f"a run is adding measures to {source.storage.location}; merge again when it has ended")


def _copy_runs_and_variables(source: Snapshot, writer: Writer, passed_over: pd.DataFrame) -> None:
    """What the target lacks of the provenance, the plans, the columns and the arrays.

    The cells of the rows that are passed over leave their runs' plans, where they would count as still to do.
    """
    target = writer.snapshot()
    if new := [run for run in source.runs if run not in target.runs]:
        plan = {name: source.variable(name) for name in ("planned_cell", "planned_run")}
        reached = pd.MultiIndex.from_arrays(list(plan.values())).isin(
            pd.MultiIndex.from_frame(passed_over[["cell", "run"]])
        )
        planned = pd.Series(plan["planned_run"]).isin(new).to_numpy() & ~reached
        plan = {name: items[planned] for name, items in plan.items()}
        writer.add_runs([source.runs[run] for run in new], plan)
    if names := [
        name for name in (*source.layout.along_rows, *source.layout.arrays) if name not in target.layout.variables
    ]:
        writer.append(Additions(new={name: _to_hold(name, source.layout.variables[name]) for name in names}))


def _to_hold(name: str, variable: Variable) -> Variable:
    """xarray cuts a column's chunks, and the width of its text, to what it holds. The target's must have room."""
    empty = variable.emptied()
    if not variable.is_column:
        return empty
    text = column_variable(name, Column("")).zarray
    return replace(empty, zarray=text if variable.dtype.kind == "U" else empty.zarray | {"chunks": text["chunks"]})


def _batches(source: Snapshot, chosen: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Cut the rows only where the key changes, so that a killed merge leaves whole cells."""
    layout, rows = source.layout, chosen[ROWS].to_numpy()
    sizes = len(layout.along_rows) + sum(source.variable(count_name(name))[rows] for name in layout.arrays)
    keys = source.variable("key")[rows]
    cells = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    filled = np.cumsum(sizes)[cells - 1] // BATCH_VALUES
    if len(rows):
        yield from (chosen.iloc[part] for part in np.split(np.arange(len(rows)), cells[np.diff(filled, prepend=0) > 0]))


def _copied(source: Snapshot, rows: NDArray[np.intp], target: Layout) -> Additions:
    additions = Additions(len(rows))
    for name in source.layout.along_rows:
        items = source.variable(name)[rows]
        if target.variables[name].dtype != items.dtype:
            items = convert(name, target.variables[name], items.tolist())
        additions.items[name] = items
    for name in source.layout.arrays:
        filled = rows[additions.items[count_name(name)] > 0].tolist()
        additions.items[name] = np.concatenate([np.empty(0), *(source.array(name, row) for row in filled)])
    return additions
