"""Read CSV and TSV files: find the header, the index and the labels, and refuse to guess where that isn't plain."""

import contextlib
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spectral_workflows.inputs.cells import (
    SAMPLE_LINES,
    Line,
    decimal_mark,
    is_missing,
    is_word,
    number,
    read_lines,
    usual_width,
)
from spectral_workflows.inputs.dataset import Array, Contents, DataError, check_size

_INDEX_NAME = re.compile(
    r"|#|unnamed: ?0(\.\d+)?|index|idx|row|row[._ ]?names?|(\w+[._ ])?id|sample|name", re.IGNORECASE
)
_LABEL_NAME = re.compile(r"y|labels?|class(es)?|targets?|category|class[._ ]label", re.IGNORECASE)
_DECIMAL_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class _Table:
    """`values` has NaN in the columns that are in `texts`. `names` is None without a header."""

    names: list[str] | None
    values: Array
    texts: dict[int, list[str]]
    lines: list[int]

    def call(self, column: int) -> str:
        return _column_name(self.names, column)


def read_table(
    path: Path,
    header: bool | None = None,
    index_column: str | int | None = None,
    label_column: str | int | None = None,
    decimal: str | None = None,
) -> Contents:
    """A column is a name, a position from 0 (or from -1 at the end), or "none". What is None is worked out."""
    if decimal is not None and decimal not in _DECIMAL_MARKS:
        raise DataError(f"decimal must be point or comma, not {decimal!r}")
    lines = read_lines(path)
    head = list(itertools.islice(lines, SAMPLE_LINES))
    mark = _DECIMAL_MARKS[decimal] if decimal else decimal_mark(head)
    names, body = _split_header(head, mark, header)
    width = usual_width(body)
    index, label = _position(index_column, names, width), _position(label_column, names, width)

    texts = {column for column in range(width) if _is_text(body, column)}
    # An index or label column may mix numbers and words.
    named = [column for column, name in enumerate(names or ()) if name and _is_usual_name(name)]
    for column in (index, label, *named):
        if column is not None and any(number(cell, mark) is None for cell in _cells(body, column)):
            texts.add(column)
    table = _parse(names, itertools.chain(body, lines), width, texts, mark)

    free = [column for column in range(width) if column not in (index, label) and not _is_padding(table, column)]
    indices = [] if index is None else [index]
    if index_column is None:
        indices = [column for column in free if _is_index(table, column, first=column == free[0])]
    free = [column for column in free if column not in indices]
    if label_column is None:
        label = _find_label(table, free)
    left_out = [column for column in free if column in texts and column != label]
    free = [column for column in free if column not in texts and column != label]
    if not free:
        raise DataError("it has no column of numbers")
    _refuse_doubtful(table, free, index_column is None and not indices, label_column is None and label is None)

    notes = [f"{table.call(column)} is an index" for column in indices]
    notes += [f"{table.call(column)} is text, and is left out" for column in left_out]
    labels = None
    if label is not None:
        notes.append(f"labels from {table.call(label)}")
        labels = table.values[:, label]
        if label in texts:
            labels = np.array([unicodedata.normalize("NFKC", cell) for cell in table.texts[label]])
    if header is None and names is not None:
        notes.insert(0, "it has a header")
    columns = [table.call(column) for column in free]
    return Contents(table.values.take(free, axis=1), labels, lines=table.lines, columns=columns, notes=tuple(notes))


def _column_name(names: Sequence[str] | None, column: int) -> str:
    return f"column {names[column]!r}" if names and names[column] else f"column {column} (counting from 0)"


def _is_usual_name(name: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(name) or _INDEX_NAME.fullmatch(name))


def _cells(lines: Sequence[Line], column: int) -> list[str]:
    return [line.cells[column] for line in lines if column < len(line.cells) and not is_missing(line.cells[column])]


def _is_text(lines: Sequence[Line], column: int) -> bool:
    cells = _cells(lines, column)
    return 2 * sum(map(is_word, cells)) > len(cells)


def _split_header(head: list[Line], mark: str, header: bool | None) -> tuple[list[str] | None, list[Line]]:
    """Skip any title, and take the names of the columns from the last line before the numbers."""

    def filled(line: Line) -> list[float | None]:
        return [number(cell, mark) for cell in line.cells if not is_missing(cell)]

    numeric = [line for line in head if any(value is not None for value in filled(line))]
    if not numeric:
        raise DataError("it has no lines of numbers" if head else "it is empty")
    width, start = usual_width(numeric), 0
    while (values := filled(head[start])) and None in values:
        is_title = (
            2 * len(values) <= width and values[0] is None and len(filled(head[start])) < len(filled(numeric[-1]))
        )
        above_names = start + 1 < len(head) and set(values) == set(filled(head[start + 1])) == {None}
        if head[start] is numeric[-1] or not (above_names or (is_title and not _lacks_corner(head[start], width))):
            break
        start += 1

    first, rest = head[start], head[start + 1 :]
    if header is None:
        header = bool(rest) and _is_header(first, rest, mark)
    if not header:
        return None, [first, *rest]
    if not rest:
        raise DataError("it has a header but no samples")
    names, width = first.cells, usual_width(rest)
    if _lacks_corner(first, width) and any(line.cells[-1] for line in rest):
        names = ["", *names]
    if any(names[width:]) or any(any(line.cells[len(names) :]) for line in rest if len(line.cells) == width):
        raise DataError(f"the header on line {first.number} has {len(names)} cells, but most lines have {width}")
    return [*names, *[""] * width][:width], rest


def _lacks_corner(line: Line, width: int) -> bool:
    """R's write.table puts no name above the row names."""
    return len(line.cells) == width - 1 > 1 and all(line.cells)


def _is_header(first: Line, rest: Sequence[Line], mark: str) -> bool:
    if any(cell and _is_usual_name(cell) and cell not in _cells(rest, c) for c, cell in enumerate(first.cells)):
        return True
    cells = {column: cell for column, cell in enumerate(first.cells) if cell and not _is_text(rest, column)}
    words = [cell for cell in cells.values() if is_word(cell)]
    numbers = [cell for cell in cells.values() if not is_word(cell) and not is_missing(cell)]
    if not numbers:
        return bool(words)
    # Names such as 400nm or 1x1, as MNIST's pixels are often called.
    if all(number(cell, mark) is None and re.search(r"[^\W\d]", cell) for cell in numbers):
        return True

    # pandas calls unnamed columns 0, 1, 2, ...
    if len(numbers) > 1 and numbers in ([str(i + start) for i in range(len(numbers))] for start in (0, 1)):
        below = [line.cells[column] for line in rest for column in cells if column < len(line.cells)]
        if words or not first.cells[0] or len(numbers) > 9 or not all(cell.lstrip("-").isdigit() for cell in below):
            return True
        raise DataError(f"line {first.number} may be a sample or number the columns: set header:true or header:false")
    if len(words) > len(numbers) and all(cell.isdigit() for cell in numbers):
        return True
    if words:
        raise DataError(f"line {first.number} has {words[0]!r} among numbers: correct it, or set header:true")
    return False


def _position(column: str | int | None, names: Sequence[str] | None, width: int) -> int | None:
    if column is None or column == "none":
        return None
    if isinstance(column, int):
        if not -width <= column < width:
            raise DataError(f"it has no column {column}: its columns are 0 to {width - 1}")
        return column % width
    if names is None:
        raise DataError(f"it has no header, so give column {column!r} by its position, from 0")
    if names.count(column) != 1:
        shown = ", ".join(names if width <= 8 else [*names[:4], "...", *names[-3:]])
        raise DataError(f"it has {names.count(column) or 'no'} columns called {column!r}; its header is {shown}")
    return names.index(column)


def _parse(names: list[str] | None, lines: Iterable[Line], width: int, text_columns: set[int], mark: str) -> _Table:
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
        row = row or [number(cell, mark) for cell in cells]
        if None in row:
            column = next(column for column, value in enumerate(row) if value is None)
            advice = "" if is_word(cells[column]) else ": save plain numbers, with no units or thousands separators"
            raise DataError(
                f"line {count} has {cells[column]!r}, not a number, in {_column_name(names, column)}{advice}"
            )
        rows.append(np.array(row))
        numbers.append(count)
        check_size(8 * width * len(rows))
    return _Table(names, np.array(rows), texts, numbers)


def _is_padding(table: _Table, column: int) -> bool:
    """Spreadsheets write empty columns around a table."""
    unnamed = not (table.names and table.names[column])
    return unnamed and column not in table.texts and bool(np.isnan(table.values[:, column]).all())


def _is_index(table: _Table, column: int, first: bool) -> bool:
    name = table.names[column] if table.names else None
    if name and _LABEL_NAME.fullmatch(name):
        return False
    named = bool(name and _INDEX_NAME.fullmatch(name))
    if column in table.texts:
        return named or (first and len(set(table.texts[column])) == len(table.lines))
    values = table.values[:, column]
    if (first and name == "") or (named and bool((values == values.round()).all())):
        return True
    counts = len(values) > 3 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    return counts and (first or name == "")


def _find_label(table: _Table, free: Sequence[int]) -> int | None:
    """The column with a usual name, or else the column of words that repeat."""
    names = [name.lower() for name in table.names or ()]
    # Beside a column x, y is a coordinate.
    found = [c for c in free if names and _LABEL_NAME.fullmatch(names[c]) and not (names[c] == "y" and "x" in names)]
    found = found or [c for c in free if c in table.texts and 1 < len(set(table.texts[c]) - {""}) < len(table.lines)]
    if len(found) > 1:
        raise DataError(f"both {table.call(found[0])} and {table.call(found[1])} may hold labels: set label_column")
    return found[0] if found else None


def _refuse_doubtful(table: _Table, free: Sequence[int], may_be_index: bool, may_be_label: bool) -> None:
    """A column of whole numbers at either end that is unlike the rest may well not be a feature."""
    for column in {free[0], free[-1]} if len(free) > 2 else ():
        values, others = table.values[:, column], table.values[:SAMPLE_LINES, free[1:-1]]
        if not (np.isfinite(values).all() and np.isfinite(others).all() and (values == values.round()).all()):
            continue
        distinct = np.unique(values)
        fractional = bool((others != others.round()).any(axis=0).mean() > 0.5)
        like_classes = 1 < len(distinct) < len(values) and distinct[0] >= -1 and distinct[-1] <= 2 * len(distinct) + 8
        # Pixels at the edge of an image are nearly always 0, but no class is that common.
        balanced = (values == 0).mean() < 0.9 and others.max() > 4 * distinct[-1]
        if may_be_label and like_classes and (fractional or balanced):
            role, setting = "labels", "label_column"
        elif may_be_index and column == free[0] and len(distinct) == len(values) > 3 and fractional:
            role, setting = "an index", "index_column"
        else:
            continue
        raise DataError(
            f"{table.call(column)} may hold {role} or a feature: set {setting}:{column} or {setting}:none, "
            f"as in {{path:FILE,{setting}:{column}}}"
        )
