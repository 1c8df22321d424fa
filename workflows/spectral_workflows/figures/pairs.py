"""Predicted values as lines and simulated ones as circles, in a colour for each setting."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from spectral_workflows.figures.style import COLOURS, literal
from spectral_workflows.figures.view import View, describe, selection_note, spread_out

CAPTION = (
    "Lines and crosses are predicted and circles simulated, at each setting's largest n; both are means over seeds."
)


def coloured_settings(view: View, rows: pd.DataFrame, besides: Sequence[str] = ()) -> tuple[list[pd.DataFrame], str]:
    """The rows of as many settings as there are colours, each at its largest n; and a note of the rest."""
    names = view.varying(rows, besides=("n", "seed", *besides))
    rows = rows.assign(setting=rows.groupby(names, dropna=False).ngroup() if names else 0)
    rows = rows[rows["n"] == rows.groupby("setting")["n"].transform("max")]
    every = rows.drop_duplicates("setting")
    chosen = spread_out(every, names, len(COLOURS))["setting"]
    return [rows[rows["setting"] == setting] for setting in chosen], selection_note(len(chosen), len(every))


def draw_pair(axes: Axes, x: np.ndarray, *values: np.ndarray, colour: str) -> None:
    predicted, simulated = values
    axes.plot(x, predicted, "+-", color=colour, linewidth=1)
    axes.plot(x, simulated, "o", color=colour, fillstyle="none")


def pair_legend(view: View, figure: Figure, settings: Sequence[pd.DataFrame], besides: Sequence[str] = ()) -> None:
    names = view.varying(pd.concat(settings), besides=("seed", *besides))
    entries = [
        Line2D([], [], color="black", marker="+", linewidth=1, label="predicted"),
        Line2D([], [], color="black", marker="o", fillstyle="none", linestyle="", label="simulated"),
    ]
    for setting, colour in zip(settings if names else [], COLOURS, strict=False):
        entries.append(Line2D([], [], color=colour, linewidth=4, label=literal(describe(setting.iloc[0], names), 2.5)))
    figure.legend(handles=entries, loc="outside lower center", ncols=int(figure.get_figwidth() // 2))
