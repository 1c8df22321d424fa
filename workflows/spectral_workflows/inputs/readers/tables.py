"""Read a text table, and account for each line that doesn't become a sample."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from spectral_workflows.checks import Check, at_least, boolean, choice
from spectral_workflows.inputs.dataset import Column, Contents, DataError, check_size, counted
from spectral_workflows.inputs.readers import table_columns
from spectral_workflows.inputs.readers.table_columns import Table, choose_columns, is_usual_name, position
from spectral_workflows.inputs.readers.table_header import may_be_names, split_header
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
SETTINGS: dict[str, Check] = {
    "header": boolean,
    **table_columns.SETTINGS,
    "decimal": choice(*_DECIMAL_MARKS),
    "first_line": at_least(1),
    "comments": boolean,
}


def read_table(
    path: Path,
    header: bool | None = None,
    decimal: str | None = None,
    first_line: int | None = None,
    comments: bool | None = None,
    **columns: Any,
) -> Contents:
    """`columns` are the settings of `choose_columns`. What is None is worked out."""
    unusual: dict[str, list[int]] = defaultdict(list)
    lines = read_lines(path, comments, unusual)
    head = list(itertools.islice(lines, SAMPLE_LINES))
    if len(head) < 2 and unusual["named with #"]:
        raise DataError(
            "its lines of numbers all start with #, as comments do: if they are samples, set comments:false"
        )
    mark = _DECIMAL_MARKS[decimal] if decimal else decimal_mark(head)
    names, body = split_header(head, mark, header, first_line)
    width, first = usual_width(body), body[0].number

    # Labels may mix numbers and words.
    mixed = {position(columns.get("label_column"), names, width), *(c for c, n in enumerate(names) if is_usual_name(n))}
    texts = {
        c
        for c in range(width)
        if is_text(body, c) or (c in mixed and any(number(cell, mark) is None for cell in column_cells(body, c)))
    }
    contents = choose_columns(_parse(names, itertools.chain(body, lines), width, texts, mark), **columns)

    notes, warnings = [f"read from line {first}"] if first > 1 else [], []
    for kind in ("comment", "line of empty cells"):
        if below := [line for line in unusual[kind] if line > first]:
            notes.append(f"{kind} left out on {counted('line', below)}")
    if found := unusual["named with #"]:
        warnings.append(
            f"what may be a sample is left out as a comment on {counted('line', found)}: "
            "set comments:false if the # is part of its name, or else comments:true"
        )
    if found := [line for line in unusual["joined"] if line >= first]:
        warnings.append(f"a quote on {counted('line', found)} joins the next line to it: if it is a stray, remove it")
    if header is None and first_line is None and may_be_names(names, body):
        warnings.append(
            f"line {first} is read as a sample, but may name the columns: "
            f"set first_line:{body[1].number} if it does, or else first_line:{first}"
        )
    return replace(contents, notes=(*notes, *contents.notes), warnings=(*warnings, *contents.warnings))


def _parse(names: Sequence[str], lines: Iterable[TableRow], width: int, text_columns: set[int], mark: str) -> Table:
    rows, numbers = [], []
    texts: dict[int, list[str]] = {column: [] for column in text_columns}
    faults: dict[int, str] = {}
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
            for c in (c for c in range(width) if row[c] is None and c not in faults):
                cure = "correct it" if is_word(cells[c]) else "save bare numbers, with no units, quotes or separators"
                place = Column(c, names[c] if names else "")
                faults[c] = f"line {count} has {cells[c]!r}, not a number, in {place}: {cure}"
        rows.append(np.array(row, dtype=float))
        numbers.append(count)
        check_size(8 * width * len(rows))
    return Table(names, np.array(rows), texts, numbers, faults)
