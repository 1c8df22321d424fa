"""Read CSV and TSV files: tell features from the index and the labels, and refuse to guess where that isn't plain."""

import contextlib
import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spectral_workflows.checks import Check, boolean, choice, of_type
from spectral_workflows.inputs.dataset import Array, Contents, DataError, check_size, listing
from spectral_workflows.inputs.readers.table_header import INDEX_NAME, LABEL_NAME, is_usual_name, split_header
from spectral_workflows.inputs.readers.table_lines import (
    SAMPLE_LINES,
    TableRow,
    column_cells,
    decimal_mark,
    is_text,
    is_word,
    number,
    read_lines,
    usual_width,
)

_DECIMAL_MARKS = {"point": ".", "comma": ","}
_column = of_type("a column's name or position", str, int)
SETTINGS: dict[str, Check] = {
    "header": boolean,
    "index_column": _column,
    "label_column": _column,
    "decimal": choice(*_DECIMAL_MARKS),
}


class _Table(NamedTuple):
    """`values` has NaN in the columns that are in `texts`. `names` is empty without a header."""

    names: list[str]
    values: Array
    texts: dict[int, list[str]]
    lines: list[int]


def read_table(
    path: Path,
    header: bool | None = None,
    index_column: str | int | None = None,
    label_column: str | int | None = None,
    decimal: str | None = None,
) -> Contents:
    """A column is a name, a position from 0 (or from -1 at the end), or "none". What is None is worked out."""
    lines = read_lines(path)
    head = list(itertools.islice(lines, SAMPLE_LINES))
    mark = _DECIMAL_MARKS[decimal] if decimal else decimal_mark(head)
    names, body = split_header(head, mark, header)
    width = usual_width(body)
    index, label = _position(index_column, names, width), _position(label_column, names, width)

    # An index or label column may mix numbers and words.
    mixed = {index, label, *(column for column, name in enumerate(names) if is_usual_name(name))} - {None}
    texts = {
        c
        for c in range(width)
        if is_text(body, c) or (c in mixed and any(number(cell, mark) is None for cell in column_cells(body, c)))
    }
    table = _parse(names, itertools.chain(body, lines), width, texts, mark)

    # Spreadsheets write empty columns around a table.
    empty = np.flatnonzero(np.isnan(table.values).all(axis=0))
    used = [c for c in range(width) if c in texts or c not in empty or (names and names[c])]
    free = [c for c in used if c not in (index, label)]
    if index_column is None:
        free = [c for c in free if not _is_index(table, c, first=c == used[0])]
    if label_column is None:
        label = _find_label(table, free)
    features = [c for c in free if c not in texts and c != label]
    if not features:
        raise DataError("it has no column of numbers")
    may_be_index = index_column is None and features[0] == used[0]
    _refuse_doubtful(table, features, may_be_index, may_be_label=label_column is None and label is None)
    x = table.values.take(features, axis=1)
    if len(x) > 4 and np.isfinite(x).all() and np.allclose(x[:-1].sum(axis=0), x[-1], rtol=1e-3, atol=0):
        raise DataError(f"line {table.lines[-1]} holds the totals of the others: delete it, or move it up if a sample")

    notes = [f"read from line {body[0].number}"] if body[0].number > 1 else []
    notes += [f"{_call(names, c)} left out" for c in sorted(set(used) - {label, *features})]
    notes += [] if label is None else [f"labels from {_call(names, label)}"]
    labels = None if label is None else _words(table.texts[label]) if label in texts else table.values[:, label]
    return Contents(x, labels, lines=table.lines, columns=[_call(names, c) for c in features], notes=tuple(notes))


def _call(names: Sequence[str], column: int) -> str:
    return f"column {names[column]!r}" if names and names[column] else f"column {column} (counting from 0)"


def _position(column: str | int | None, names: Sequence[str], width: int) -> int | None:
    if column is None or column == "none":
        return None
    if isinstance(column, int):
        if not -width <= column < width:
            raise DataError(f"it has no column {column}: its columns are 0 to {width - 1}")
        return column % width
    if not names:
        raise DataError(f"it has no header, so give column {column!r} by its position, from 0")
    if names.count(column) != 1:
        count = names.count(column) or "no"
        raise DataError(f"it has {count} columns called {column!r}; its header is {listing(names)}")
    return names.index(column)


def _parse(names: list[str], lines: Iterable[TableRow], width: int, text_columns: set[int], mark: str) -> _Table:
    rows, numbers = [], []
    texts: dict[int, list[str]] = {column: [] for column in text_columns}
    for count, original in lines:
        if any(original[width:]):
            raise DataError(f"line {count} has {len(original)} cells, but most lines have {width}")
        cells = original[:width] + [""] * (width - len(original))
        for column, found in texts.items():
            found.append(cells[column])
            cells[column] = "nan"
        row: list[float | None] = []
        if mark == ".":
            # The usual line needs no look at each cell.
            with contextlib.suppress(ValueError):
                row = list(map(float, cells))
        if not row and None in (row := [number(cell, mark) for cell in cells]):
            cell, place = cells[row.index(None)], _call(names, row.index(None))
            advice = "" if is_word(cell) else ": save plain numbers, with no units or thousands separators"
            raise DataError(f"line {count} has {cell!r}, not a number, in {place}{advice}")
        rows.append(np.array(row))
        numbers.append(count)
        check_size(8 * width * len(rows))
    return _Table(names, np.array(rows), texts, numbers)


def _is_index(table: _Table, column: int, first: bool) -> bool:
    name, values = table.names[column] if table.names else None, table.values[:, column]
    if name and LABEL_NAME.fullmatch(name):
        return False
    if name and INDEX_NAME.fullmatch(name) and (column in table.texts or (values == values.round()).all()):
        return True
    counts = len(values) > 3 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    return (first and name == "") or (counts and (first or name == ""))


def _find_label(table: _Table, free: Sequence[int]) -> int | None:
    """The column with a usual name, or else the column of words that repeat."""
    names = [name.lower() for name in table.names]
    # Beside a column x, y is a coordinate.
    found = [c for c in free if names and LABEL_NAME.fullmatch(names[c]) and not (names[c] == "y" and "x" in names)]
    found = found or [c for c in free if 1 < len(set(table.texts.get(c, ())) - {""}) < len(table.lines)]
    if len(found) > 1:
        first, second = (_call(table.names, column) for column in found[:2])
        raise DataError(f"both {first} and {second} may hold labels: set label_column to one, or to none")
    return found[0] if found else None


def _words(cells: Sequence[str]) -> Array:
    """Labels that are text. Single letters may differ in case alone, as those of handwriting do."""
    labels = [unicodedata.normalize("NFKC", cell) for cell in cells]
    seen: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if len(label) > 1 and (other := seen.setdefault(label.casefold().rstrip("."), label)) != label:
            raise DataError(f"labels {other!r} and {label!r} may be one class: correct one, or use label_column:none")
    return np.array(labels)


def _refuse_doubtful(table: _Table, features: Sequence[int], may_be_index: bool, may_be_label: bool) -> None:
    """A column of whole numbers at either end that is unlike the rest may well not be a feature."""
    for column in (features[0], features[-1]) if len(features) > 2 else ():
        values, others = table.values[:, column], table.values[:SAMPLE_LINES, features[1:-1]]
        if not (np.isfinite(values).all() and np.isfinite(others).all() and (values == values.round()).all()):
            continue
        distinct = np.unique(values)
        fractional = bool((others != others.round()).any(axis=0).mean() > 0.5)
        like_classes = 1 < len(distinct) < len(values) and distinct[0] >= -1 and distinct[-1] <= 2 * len(distinct) + 8
        # Pixels at the edge of an image are nearly always 0, but no class is that common.
        balanced = (values == 0).mean() < 0.9 and others.max() > 4 * distinct[-1]
        if may_be_label and like_classes and (fractional or balanced):
            role, setting = "labels", "label_column"
        elif may_be_index and column == features[0] and len(distinct) == len(values) > 3 and fractional:
            role, setting = "an index", "index_column"
        else:
            continue
        raise DataError(
            f"{_call(table.names, column)} may hold {role} or a feature: set {setting}:{column} or {setting}:none, "
            f"as in {{path:FILE,{setting}:{column}}}"
        )
