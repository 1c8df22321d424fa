"""A table in GitHub's Markdown."""

import re

from spectral_workflows.analysis.paper.layout import Cell, PaperColumn, PaperTable
from spectral_workflows.analysis.paper.plain import cell_text

# An underscore inside a word marks nothing up.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def to_markdown(table: PaperTable) -> str:
    columns = []
    for column in table.columns:
        heading, *cells = texts = [_heading(column), *map(_cell, column.cells)]
        width, align = max(3, *map(len, texts)), str.rjust if column.numeric else str.ljust
        rule = "-" * (width - 1) + (":" if column.numeric else "-")
        columns.append([align(text, width) for text in (heading, rule, *cells)])
    lines = [f"| {' | '.join(line)} |" for line in zip(*columns, strict=True)]
    return "\n".join([*lines, *(["", _cell(" ".join(table.notes))] if table.notes else [])]) + "\n"


def _heading(column: PaperColumn) -> str:
    """Markdown has one line of headings."""
    axis = f"{_cell(column.axis)} = " if column.axis else ""
    return (f"{_cell(column.group)}, " if column.group else "") + axis + _cell(column.heading)


def _cell(cell: Cell) -> str:
    return _MARKUP.sub(r"\\\g<0>", cell_text(cell))
