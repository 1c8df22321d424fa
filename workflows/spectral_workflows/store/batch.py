"""Rows turned into what a commit appends to each variable."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_workflows.errors import UsageError
from spectral_workflows.store.columns import describe_column
from spectral_workflows.store.layout import ROWS, Layout, Variable, column_variable, count_name, ragged_variables
from spectral_workflows.store.row import Row, Scalar


@dataclass
class Batch:
    """The items to append to each variable, and how to create those that the store lacks.

    Every column gains `rows` items: its default, if `items` has none for it.
    """

    rows: int = 0
    items: dict[str, NDArray[Any]] = field(default_factory=dict)
    new: dict[str, Variable] = field(default_factory=dict)


def batch_of_rows(rows: Sequence[Row], layout: Layout, run: str) -> Batch:
    batch = Batch(len(rows))
    columns: defaultdict[str, dict[int, Scalar]] = defaultdict(dict)
    arrays: defaultdict[str, dict[int, NDArray[Any]]] = defaultdict(dict)
    for position, row in enumerate(rows):
        for name, value in row.columns.items():
            if value is not None:
                columns[name][position] = value
        for name, values in row.arrays.items():
            arrays[name][position] = values
    columns["run"] = dict.fromkeys(range(len(rows)), run)

    known_columns, known_arrays = set(layout.columns), set(layout.arrays)
    for name, given in columns.items():
        if name not in known_columns:
            _declare(batch, layout, {name: column_variable(describe_column(name, next(iter(given.values()))))})
        variable = batch.new.get(name) or layout.variables[name]
        batch.items[name] = defaults(variable, len(rows))
        batch.items[name][list(given)] = convert(name, variable, list(given.values()))
    for name, pieces in arrays.items():
        if name not in known_arrays:
            _declare(batch, layout, ragged_variables(name))
        if any(np.ndim(piece) != 1 for piece in pieces.values()):
            raise ValueError(f"the array {name} must be one-dimensional")
        counts = batch.items[count_name(name)] = np.zeros(len(rows), np.int64)
        counts[list(pieces)] = [len(piece) for piece in pieces.values()]
        batch.items[name] = np.concatenate(list(pieces.values()), dtype=np.float64)
    return batch


def _declare(batch: Batch, layout: Layout, variables: dict[str, Variable]) -> None:
    # Names become folders, and some file systems ignore case.
    existing = layout.variables | batch.new
    taken = {name.lower() for other, variable in existing.items() for name in (other, *variable.dimensions)} | {ROWS}
    for name in variables:
        if not re.fullmatch(r"[A-Za-z][\w.-]*", name) or name.lower() in taken:
            raise UsageError(f"{name!r} can't name a new column or array: it is in use, or is not a plain name")
    batch.new |= variables


def defaults(variable: Variable, count: int) -> NDArray[Any]:
    items = np.empty(count, variable.dtype)
    items.fill(variable.default)
    return items


def convert(name: str, variable: Variable, values: list[Any]) -> NDArray[Any]:
    """The values in the column's type. What the type can't hold exactly is refused, never cut."""
    if variable.dtype.hasobject:
        # A file name or an error message may hold surrogates, which UTF-8 can't.
        return np.array([str(value).encode(errors="backslashreplace").decode() for value in values], dtype=object)
    given = np.array(values)
    if given.dtype.kind in ("U" if variable.dtype.kind == "U" else "biuf"):
        with np.errstate(invalid="ignore"):
            converted = given.astype(variable.dtype)
        if np.array_equal(converted, given, equal_nan=variable.dtype.kind == "f"):
            return converted
    if len(values) > 1:
        return np.concatenate([convert(name, variable, [value]) for value in values])
    raise UsageError(f"the store's column {name} holds {variable.dtype.name} values, so it can't take {values[0]!r}")
