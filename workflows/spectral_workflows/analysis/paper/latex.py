"""A table in LaTeX, with the rules of booktabs."""

import re
import unicodedata
from itertools import groupby

from spectral_workflows.analysis.paper.layout import Cell, PaperTable
from spectral_workflows.analysis.summary import printable

_OPENING = r"""% Needs \usepackage{booktabs}. With \usepackage{graphicx} too, it shrinks to fit the column.
{\providecommand{\resizebox}[3]{#3}\setlength{\tabcolsep}{4pt}\medmuskip=2mu\noindent
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"""
_SPELLED = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "₀": "$_0$",
    "₁": "$_1$",
    # A line that starts with one of these would give the \\ before it an argument.
    "[": "{[}",
    "*": "{*}",
}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi mathit{o} pi rho varsigma sigma tau"
_GREEK += " upsilon phi chi psi omega"
_SPELLED |= {chr(ord("α") + place): f"$\\{name}$" for place, name in enumerate(_GREEK.split())}
# What pdflatex sets with its default fonts: these accents on a plain letter, and a few other letters.
_SETTABLE = re.compile("[ -~ßøØłŁæÆœŒ]|[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")


def to_latex(table: PaperTable) -> str:
    """A bare `tabular`, for the writer's own `table` environment. Its notes are comments."""
    lines = [f"% {printable(note)}".replace("±", "+/-") for note in table.notes]
    alignment = "".join("r" if column.numeric else "l" for column in table.columns)
    lines += [_OPENING, rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule", *_group_headings(table)]
    lines += [_line([_cell(column.heading) for column in table.columns]), r"\midrule"]
    lines += [_line([_cell(cell) for cell in line]) for line in table.lines]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}}%"]) + "\n"


def _group_headings(table: PaperTable) -> list[str]:
    cells, rules, first = [], [], 1
    for group, members in groupby(column.full_group for column in table.columns):
        span = len(list(members))
        if group:
            cells.append(rf"\multicolumn{{{span}}}{{c}}{{{_escaped(group)}}}")
            rules.append(rf"\cmidrule(l){{{first}-{first + span - 1}}}")
        else:
            cells += [""] * span
        first += span
    return [_line(cells), " ".join(rules)] if rules else []


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(cell: Cell) -> str:
    if cell is None:
        return "--"
    if isinstance(cell, str):
        return _escaped(cell)
    text = cell.value.replace("inf", r"\infty") + (rf" \pm {cell.error}" if cell.error else "")
    if cell.exponent:
        power = f"10^{{{cell.exponent}}}"
        text = power if text == "1" else rf"({text}) \times {power}" if cell.error else rf"{text} \times {power}"
    return f"${text}$"


def _escaped(text: str) -> str:
    """A character that pdflatex would stop at is given by its code point."""

    def spelled(character: str) -> str:
        settable = _SETTABLE.fullmatch(unicodedata.normalize("NFD", character))
        return _SPELLED.get(character, character if settable else f"{{[}}U+{ord(character):04X}]")

    escaped = "".join(map(spelled, unicodedata.normalize("NFC", printable(text))))
    escaped = re.sub(r"\\sigma\$([wb])\b", r"\\sigma_\1$", escaped)  # The scales σw and σb, as figures set them.
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # Two in a row would join into a dash or a quotation mark.
