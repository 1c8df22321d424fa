"""A table as aligned text, for a terminal."""

from itertools import groupby

from spectral_workflows.analysis.paper.layout import Cell, PaperTable
from spectral_workflows.analysis.summary import printable

_GAP = "  "
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def to_text(table: PaperTable) -> str:
    """The columns of a group stand under its heading, and the notes come last."""
    blocks = []
    for group, members in groupby(table.columns, lambda column: column.full_group):
        columns = []
        for column in members:
            texts = [cell_text(cell) for cell in (column.heading, *column.cells)]
            align, width = str.rjust if column.numeric else str.ljust, max(map(len, texts))
            columns.append([align(text, width) for text in texts])
        lines = [_GAP.join(line) for line in zip(*columns, strict=True)]
        blocks.append([line.rjust(max(len(group), len(lines[0]))) for line in (printable(group), *lines)])
    lines = [_GAP.join(line).rstrip() for line in zip(*blocks, strict=True)]
    return "".join(f"{line}\n" for line in (*lines, printable(" ".join(table.notes))) if line)


def width_of(table: PaperTable) -> int:
    """In characters, leaving the groups' headings aside."""
    widths = [max(len(cell_text(cell)) for cell in (column.heading, *column.cells)) for column in table.columns]
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def cell_text(cell: Cell) -> str:
    if cell is None:
        return "–"
    if isinstance(cell, str):
        return printable(cell)
    text = cell.value.replace("inf", "∞") + (f" ± {cell.error}" if cell.error else "")
    if not cell.exponent:
        return text
    power = "10" + str(cell.exponent).translate(_RAISED)
    return power if text == "1" else f"({text}) × {power}" if cell.error else f"{text} × {power}"
