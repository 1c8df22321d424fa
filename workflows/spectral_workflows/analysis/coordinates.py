"""Arrays that run along a coordinate, such as the ridge, as lines of a table."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spectral_workflows.errors import UsageError
from spectral_workflows.store.layout import ROWS, Layout, count_name
from spectral_workflows.store.snapshot import Snapshot


def dimension_of(layout: Layout, name: str) -> str | None:
    """The dimension that an array runs along, or that has this name. None for anything else."""
    dimensions = {array: layout.described[array].along or f"{array}_index" for array in layout.arrays}
    return dimensions.get(name) or (name if name in dimensions.values() and name not in layout.columns else None)


def shared_dimension(layout: Layout, names: Collection[str]) -> str | None:
    found = {dimension: name for name in names if (dimension := dimension_of(layout, name))}
    if len(found) > 1:
        (one, first), (other, second), *_ = found.items()
        raise UsageError(f"{first} runs along {one} and {second} along {other}, so they can't share a table")
    return next(iter(found), None)


def lines_along(snapshot: Snapshot, rows: NDArray[np.intp], dimension: str, names: Sequence[str]) -> pd.DataFrame:
    """A line for each row and point, indexed by row number: the point, and the named arrays there.

    The points are those of the dimension's coordinate, or else 0, 1, 2, … An array that is too short gives NaN.
    """
    layout = snapshot.layout
    arrays = [name for name in layout.arrays if dimension_of(layout, name) == dimension]
    counts = np.max([snapshot.variable(count_name(name))[rows] for name in arrays], axis=0)
    starts = np.cumsum(counts) - counts

    def values(name: str) -> NDArray[np.float64]:
        items = np.full(counts.sum(), np.nan)
        for row, start in zip(rows[counts > 0].tolist(), starts[counts > 0].tolist(), strict=True):
            piece = snapshot.array(name, row)
            items[start : start + len(piece)] = piece
        return items

    coordinate = next((name for name in arrays if layout.described[name].coordinate), None)
    points = values(coordinate) if coordinate else np.arange(counts.sum()) - np.repeat(starts, counts)
    columns = {dimension: points} | {name: values(name) for name in names if name in arrays}
    return pd.DataFrame(columns, pd.Index(np.repeat(rows, counts), name=ROWS))
