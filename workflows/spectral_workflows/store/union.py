"""A row keeps the union of its measures. Runs and merges share this one rule."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_workflows.store.columns import OUTDATED_NOTES, Scalar
from spectral_workflows.store.row import SIMULATION, Record, Row

_NOT_INHERITED = ("measured", "error", "note", "row_version", "run")


def gains(row: Row, other: Row, started: Mapping[str, str]) -> Row:
    """What `row` takes from `other`, a result of the same basis: changed columns and arrays, and all the records.

    `started` gives the time of each run. A record of no run is the one being written, and so the latest.
    """

    def time(record: Record) -> tuple[bool, str]:
        return not record.run, started.get(record.run, "")

    def merit(record: Record) -> tuple[Any, ...]:
        return record.simulated, not record.error, time(record) if record.error else ()

    records = dict(row.records)
    arrays: dict[str, NDArray[Any]] = {}
    # Such as the columns that a user has added.
    owned = {name for measure in other.records for name in other.outputs_of(measure)}
    columns: dict[str, Scalar | None] = {
        name: value
        for name, value in other.columns.items()
        if name not in row.columns and name not in owned and name not in _NOT_INHERITED
    }
    for measure, theirs in other.records.items():
        ours = records.get(measure)
        if ours is None:
            replaces = True
        elif ours.version != theirs.version:
            replaces = time(theirs) > time(ours)
        elif ours.at or theirs.at:
            later = max(ours, theirs, key=time)
            simulated = ours.simulated or theirs.simulated
            at = {point for each in (ours, theirs) if each.simulated == simulated for point in each.at}
            if at != set(ours.at) or simulated != ours.simulated or (later.error != ours.error):
                records[measure] = later._replace(simulated=simulated, at=tuple(sorted(at)))
            joined = _joined_along(measure, *((other, row) if theirs.simulated > ours.simulated else (row, other)))
            if not all(np.array_equal(each, row.arrays.get(name, ()), equal_nan=True) for name, each in joined.items()):
                arrays |= joined
            continue
        else:
            replaces = merit(theirs) > merit(ours)
            if replaces and theirs.error:  # A value from the theory alone stays.
                records[measure], replaces = theirs, False
        if replaces:
            records[measure] = theirs
            for source in (row, other):
                for name in source.outputs_of(measure):
                    if name in source.columns:
                        columns[name] = other.columns.get(name)
                    else:
                        arrays[name] = other.arrays.get(name, np.empty(0))

    # Unless `other` only reports that this row could not be refreshed.
    if row.columns.get("simulated") and "key" in other.columns:
        records.pop(SIMULATION, None)
    note = str(row.columns.get("note") or "")
    notes = str(other.columns.get("note") or "").split("; ")
    if remarks := [each for each in notes if each not in note and each not in OUTDATED_NOTES]:
        columns["note"] = "; ".join(filter(None, [note, *remarks]))
    return Row(columns, arrays, records, other.described)


def _joined_along(measure: str, first: Row, second: Row) -> dict[str, NDArray[Any]]:
    """A measure's arrays at the points of both rows. Where both have a value, the first's stays."""
    names = [[name for name in row.outputs_of(measure) if len(row.arrays[name])] for row in (first, second)]
    if not names[1]:
        return {}
    coordinates = [name for name in names[1] if second.described[name].coordinate]
    coordinates.sort(key=lambda name: second.described[name].coordinate)
    own = [np.column_stack([row.arrays.get(name, ()) for name in coordinates]) for row in (second, first)]
    points, places = np.unique(np.vstack(own), axis=0, return_inverse=True)
    joined = {name: np.full(len(points), np.nan) for name in (*names[0], *names[1])}
    for row, outputs, at in zip((second, first), reversed(names), np.split(places, [len(own[0])]), strict=True):
        for name in outputs:
            given = ~np.isnan(values := row.arrays[name])
            joined[name][at[given]] = values[given]
    return joined
