"""Rows turned into what a commit does to each variable."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_workflows.errors import UsageError
from spectral_workflows.store.columns import Column, Scalar, describe_column
from spectral_workflows.store.layout import ROWS, Layout, Variable, column_variable, count_name, ragged_variables
from spectral_workflows.store.row import Row


@dataclass
class Additions:
    """The items to append to each variable, and how to create those that the store lacks.

    Every column gains `rows` items: its default, if `items` has none for it.
    """

    rows: int = 0
    items: dict[str, NDArray[Any]] = field(default_factory=dict)
    new: dict[str, Variable] = field(default_factory=dict)
    #: For some columns, the numbers of stored rows and their new values.
    amended: dict[str, tuple[NDArray[np.intp], NDArray[Any]]] = field(default_factory=dict)


def additions_of(rows: Sequence[Row], amended: Mapping[int, Row], layout: Layout, run: str) -> Additions:
    """`amended` has changed columns of stored rows, by number."""
    additions = Additions(len(rows))

    def description(name: str, example: object, row: Row) -> Column:
        return row.described.get(name) or describe_column(name, example)

    def by_name(rows: Mapping[int, Row]) -> dict[str, tuple[Variable, list[int], NDArray[Any]]]:
        found: defaultdict[str, dict[int, Scalar | None]] = defaultdict(dict)
        for position, row in rows.items():
            for name, value in row.columns.items():
                found[name][position] = value
        columns = {}
        for name, given in found.items():
            if name not in layout.columns and not (name in additions.new and additions.new[name].is_column):
                first = next((position for position, value in given.items() if value is not None), None)
                if first is None:
                    continue
                _declare(additions, layout, {name: column_variable(name, description(name, given[first], rows[first]))})
            variable = additions.new.get(name) or layout.variables[name]
            values = [variable.default if value is None else value for value in given.values()]
            columns[name] = variable, list(given), convert(name, variable, values)
        return columns

    additions.items["run"] = np.full(len(rows), run, dtype=object)
    for name, (variable, positions, values) in by_name(dict(enumerate(rows))).items():
        additions.items.setdefault(name, defaults(variable, len(rows)))[positions] = values
    additions.amended = {name: (np.array(numbers), values) for name, (_, numbers, values) in by_name(amended).items()}

    arrays: defaultdict[str, dict[int, NDArray[Any]]] = defaultdict(dict)
    for position, row in enumerate(rows):
        for name, piece in row.arrays.items():
            arrays[name][position] = piece
    for name, pieces in arrays.items():
        if name not in layout.arrays:
            _declare(additions, layout, ragged_variables(name, description(name, 0.0, rows[next(iter(pieces))])))
        if any(np.ndim(piece) != 1 for piece in pieces.values()):
            raise ValueError(f"the array {name} must be one-dimensional")
        counts = additions.items[count_name(name)] = np.zeros(len(rows), np.int64)
        counts[list(pieces)] = [len(piece) for piece in pieces.values()]
        additions.items[name] = np.concatenate(list(pieces.values()), dtype=np.float64)
    return additions


def joined_additions(parts: Sequence[Additions], layout: Layout) -> Additions:
    """One that appends the items of each in turn. None of them may amend a value or create a variable."""
    if len(parts) == 1:
        return parts[0]
    joined = Additions(sum(part.rows for part in parts))
    for name in dict.fromkeys(name for part in parts for name in part.items):
        variable = layout.variables[name]
        joined.items[name] = np.concatenate(
            [part.items.get(name, defaults(variable, part.rows * variable.is_column)) for part in parts]
        )
    return joined


def taken_names(variables: Mapping[str, Variable]) -> set[str]:
    """In lower case: names become folders, and some file systems ignore case."""
    return {name.lower() for other, variable in variables.items() for name in (other, *variable.dimensions)} | {ROWS}


def _declare(additions: Additions, layout: Layout, variables: dict[str, Variable]) -> None:
    taken = taken_names(layout.variables | additions.new)
    for name in variables:
        if not re.fullmatch(r"[A-Za-z][\w.-]*", name) or name.lower() in taken:
            raise UsageError(f"{name!r} can't name a new column or array: it is in use, or is not a plain name")
    additions.new |= variables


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
    cure = "; merge the store into a new one, whose text has no fixed width" * (variable.dtype.kind == "U")
    raise UsageError(
        f"the store's column {name} holds {variable.dtype.name} values, so it can't take {values[0]!r}{cure}"
    )
