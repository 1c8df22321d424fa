"""A table in GitHub's Markdown."""

import re

from spectral_workflows.analysis.paper.layout import Cell, PaperColumn, PaperTable
from spectral_workflows.analysis.summary import printable

# An underscore inside a word marks nothing up.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def to_markdown(table: PaperTable) -> str:
    columns = []
    for column in table.columns:
        heading, *cells = texts = [_heading(column), *map(_cell, column.cells)]
        width, align = max(3, *map(len, texts)), str.rjust if column.numeric else str.ljust
        rule = "-" * (width - 1) + (":" if column.numeric else "-")
        columns.append([align(text, width) for text in (heading, rule, *cells)])
    lines = [f"| {' | '.join(line)} |" for line in zip(*columns, strict=True)]
    return "\n".join([*lines, *(["", _cell(" ".join(table.notes))] if table.notes else [])]) + "\n"


def width_of(table: PaperTable) -> int:
    """In characters, with two between columns."""
    return sum(2 + max(len(_cell(cell)) for cell in (column.heading, *column.cells)) for column in table.columns) - 2


def _heading(column: PaperColumn) -> str:
    """Markdown has one line of headings."""
    axis = f"{_cell(column.axis)} = " if column.axis else ""
    return (f"{_cell(column.group)}, " if column.group else "") + axis + _cell(column.heading)


def _cell(cell: Cell) -> str:
    if cell is None:
        return "–"
    if isinstance(cell, str):
        return _MARKUP.sub(r"\\\g<0>", printable(cell))
    text = cell.value.replace("inf", "∞") + (f" ± {cell.error}" if cell.error else "")
    if not cell.exponent:
        return text
    power = "10" + str(cell.exponent).translate(_RAISED)
    return power if text == "1" else f"({text}) × {power}" if cell.error else f"{text} × {power}"
