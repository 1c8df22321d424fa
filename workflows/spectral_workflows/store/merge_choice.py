"""Which of several stores' rows a merge keeps. The stores are numbered, and the target is number 0."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spectral_workflows.store.codes import coded
from spectral_workflows.store.columns import COLUMNS, IDENTITY
from spectral_workflows.store.copies import as_originals
from spectral_workflows.store.snapshot import Snapshot

# About how many rows are compared at a time.
ROWS_IN_A_PART = 2**16


class Choice(NamedTuple):
    """Among the rows of some cells. Each has its store's number in `source`, and rivals share a `place`."""

    winners: pd.DataFrame
    #: Other rows that may have something to add to their winner.
    donors: pd.DataFrame
    #: How many of the cells were computed from different data, code or numerics.
    conflicts: int


def choices(snapshots: Sequence[Snapshot], started: Mapping[str, str], copies: pd.DataFrame) -> Iterator[Choice]:
    """For some cells at a time. `copies` are the cells on copies of a data file, as `originals` gives them."""
    for part in _parts(snapshots, copies):
        candidates = _candidates(snapshots, part, started)
        winners, donors = _choose(candidates)
        if len(copies):
            winners, donors = _choose_among_copies(winners, donors, copies)
        versions = candidates.groupby("place")[["basis", "run"]].transform("nunique").min(axis=1)
        yield Choice(winners, donors, candidates.key[versions > 1].nunique())


def _parts(snapshots: Sequence[Snapshot], copies: pd.DataFrame) -> Iterator[dict[int, NDArray[np.intp]]]:
    """Current rows, by store. A part has every row of its cells, and the cells come in the order of the sources."""
    in_turn = [*range(1, len(snapshots)), 0]
    starts = np.cumsum([0, *(len(snapshots[position].current) for position in in_turn)])

    def keys() -> Iterator[NDArray[Any]]:
        for position in in_turn:
            yield from snapshots[position].pieces("key", snapshots[position].current)
            snapshots[position].release()

    codes, texts = coded(keys())
    if len(copies):  # The cells of all copies go as one, since they are each other's rivals.
        linked = np.isin(texts, [key.encode() for key in {*copies.index.get_level_values("key"), *copies.key}])
        codes[linked[codes]] = np.argmax(linked)
    first = np.full(len(texts), len(codes))
    del texts
    np.minimum.at(first, codes, np.arange(len(codes)))
    # The target's cells that no source has need no choice.
    cells = np.argsort(first)[: np.count_nonzero(first < starts[-2])]
    part_of_cell = np.full(len(first), -1, np.int32)
    part_of_cell[cells] = (np.cumsum(np.bincount(codes)[cells]) - 1) // ROWS_IN_A_PART
    parts = part_of_cell[codes]
    del codes, first, cells
    for part in np.unique(part_of_cell[part_of_cell >= 0]):
        found = np.flatnonzero(parts == part)
        by_store = zip(in_turn, starts, np.split(found, np.searchsorted(found, starts[1:])), strict=False)
        yield {position: snapshots[position].current[own - start] for position, start, own in by_store if len(own)}


def _candidates(
    snapshots: Sequence[Snapshot], part: Mapping[int, NDArray[np.intp]], started: Mapping[str, str]
) -> pd.DataFrame:
    """Two rows that have the same `holdings` have nothing to give each other."""
    frames = []
    for position, numbers in sorted(part.items()):
        snapshot = snapshots[position]
        rows = snapshot.frame([*IDENTITY, "input", "basis", "run", "status", "simulated", "measured"], numbers)
        rows["version"] = snapshot.row_versions(numbers)
        holdings = pd.util.hash_array(rows.measured.to_numpy())
        for name in snapshot.layout.columns:
            if not (variable := snapshot.layout.variables[name]).ours and name not in COLUMNS:
                items = snapshot.take(name, numbers)
                given = (items == items) & (items != variable.default)
                holdings += pd.util.hash_array(np.array([name], object)) * given
        frames.append(rows.reset_index().assign(source=position, holdings=holdings, upgraded=not snapshot.derived))
        snapshot.release()
    rows = pd.concat(frames, ignore_index=True)
    ages = pd.Series({run: started.get(run, "") for run in rows.run.unique()}).rank(method="dense")
    place = rows.groupby(list(IDENTITY), sort=False).ngroup()
    return rows.assign(place=place, age=rows.run.map(ages), ok=rows.status == "ok")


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
