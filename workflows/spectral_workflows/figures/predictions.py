"""Outliers, regression figures and condition numbers: predicted beside simulated."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from spectral_workflows.figures.style import COLOURS, KERNEL_NAMES, MARKERS, Plot, literal, panels, plain_log_ticks
from spectral_workflows.figures.view import View, describe, final_rows, kernels_of, selection_note, spread_out

RIDGE_FIGURES = {
    "effective_dimension": "effective dimension",
    "log_determinant": "log det(K + κ)",
    "training_error": "training error",
    "gcv": "GCV score",
    "evidence": "log evidence",
}
CAPTION = (
    "Lines and crosses are predicted and circles simulated, at each setting's largest n; both are means over seeds."
)


def outliers(view: View) -> Iterator[Plot]:
    """The strongest spike's outlier, through the CK's layers and in each other kernel."""
    rows = view.having("top_spike")
    if rows.empty:
        return
    settings, note = _settings(view, rows)
    rows = pd.concat(settings)
    kernels = kernels_of(rows)
    title = view.title("The outlier from the input's largest eigenvalue", rows, ("seed",))
    widths = [3 if kernel == "ck" else 2 for kernel in kernels]
    figure, axes = panels(2, len(kernels), title, sharex="col", width_ratios=widths)
    for kernel, column in zip(kernels, axes.T, strict=True):
        for name, panel in zip(("outlier", "overlap"), column, strict=True):
            for setting, colour in zip(settings, COLOURS, strict=False):
                part = setting[setting["kernel"] == kernel].reindex(
                    columns=["layer", f"top_{name}_predicted", f"top_{name}_simulated"]
                )
                means = part.groupby("layer").mean()
                _draw_pair(panel, means.index.to_numpy(), *means.to_numpy().T, colour=colour)
        column[0].set(title=KERNEL_NAMES[kernel], ylabel="eigenvalue", yscale="log")
        column[1].set(xlabel="layer", ylabel="squared overlap", ylim=(-0.03, 1.03))
        column[1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        plain_log_ticks(column[0].yaxis)
    _legend(view, figure, settings)
    yield Plot("outliers", f"{CAPTION} A predicted eigenvalue ends where it sinks into the bulk.{note}", figure)


def regression(view: View) -> Iterator[Plot]:
    """Each figure against the ridge, in a line of panels for each kernel."""
    if "ridges" not in view.store.arrays:
        return
    rows = final_rows(view.rows)
    settings, note = _settings(view, rows)
    settings = [setting[[view.array(row, "ridges").size > 0 for row in setting.index]] for setting in settings]
    settings = [setting for setting in settings if not setting.empty]
    if not settings:
        return
    rows = pd.concat(settings)
    kernels = kernels_of(rows)
    title = view.title("Ridge regression", rows, ("seed",))
    figure, axes = panels(len(kernels), len(RIDGE_FIGURES), title, (2.2, 2.1), sharex=True)
    for kernel, line in zip(kernels, axes, strict=True):
        for (name, axis_label), panel in zip(RIDGE_FIGURES.items(), line, strict=True):
            for setting, colour in zip(settings, COLOURS, strict=False):
                means = _by_ridge(view, setting.index[setting["kernel"] == kernel], name)
                _draw_pair(panel, means.index.to_numpy(), *means.to_numpy().T, colour=colour)
            panel.set(title=KERNEL_NAMES[kernel], xscale="log", xlabel="ridge κ", ylabel=axis_label)
    plain_log_ticks(axes[0, 0].xaxis)
    _legend(view, figure, settings)
    yield Plot("regression", CAPTION + note, figure)


def conditioning(view: View) -> Iterator[Plot]:
    """For a map from the theory: the cells that were simulated as a check."""
    rows = final_rows(view.having("condition_number"))
    if rows.empty or "bulk_condition_number" not in rows or view.rows["simulated"].all():
        return
    rows = rows[np.isfinite(rows["condition_number"] * rows["bulk_condition_number"])]
    if rows.empty:
        return
    figure, axes = panels(1, 1, view.title("Condition numbers", rows, ("seed",)), (4.5, 3.2))
    panel = axes[0, 0]
    for kernel, colour, marker in zip(kernels_of(rows), COLOURS, MARKERS, strict=False):
        part = rows[rows["kernel"] == kernel]
        points = part["bulk_condition_number"], part["condition_number"]
        panel.plot(*points, marker, color=colour, fillstyle="none", label=KERNEL_NAMES[kernel])
    ends = rows["bulk_condition_number"].agg(["min", "max"])
    panel.plot(ends, ends, color="0.4", linewidth=1, label="equal")
    panel.set(xscale="log", yscale="log", xlabel="from the limit law's edges", ylabel="simulated")
    plain_log_ticks(panel.xaxis)
    plain_log_ticks(panel.yaxis)
    panel.legend()
    yield Plot("conditioning", "Each simulated cell's condition number against its bulk's predicted one.", figure)


def _settings(view: View, rows: pd.DataFrame) -> tuple[list[pd.DataFrame], str]:
    """The rows of as many settings as there are colours, each at its largest n; and a note of the rest."""
    names = view.varying(rows, besides=("n", "seed"))
    rows = rows.assign(setting=rows.groupby(names, dropna=False).ngroup() if names else 0)
    rows = rows[rows["n"] == rows.groupby("setting")["n"].transform("max")]
    every = rows.drop_duplicates("setting")
    chosen = spread_out(every, names, len(COLOURS))["setting"]
    return [rows[rows["setting"] == setting] for setting in chosen], selection_note(len(chosen), len(every))


def _by_ridge(view: View, rows: pd.Index, name: str) -> pd.DataFrame:
    """The predicted and simulated means. A row may lack either, and rows of different runs may differ in ridges."""
    names = ["ridges", f"{name}_predicted", f"{name}_simulated"]
    tables = [pd.DataFrame({array: pd.Series(view.array(row, array)) for array in names}) for row in rows]
    return pd.concat(tables or [pd.DataFrame(columns=names)]).groupby("ridges").mean()


def _draw_pair(axes: Axes, x: np.ndarray, *values: np.ndarray, colour: str) -> None:
    predicted, simulated = values
    axes.plot(x, predicted, "+-", color=colour, linewidth=1)
    axes.plot(x, simulated, "o", color=colour, fillstyle="none")


def _legend(view: View, figure: Figure, settings: Sequence[pd.DataFrame]) -> None:
    names = view.varying(pd.concat(settings), besides=("seed",))
    entries = [
        Line2D([], [], color="black", marker="+", linewidth=1, label="predicted"),
        Line2D([], [], color="black", marker="o", fillstyle="none", linestyle="", label="simulated"),
    ]
    for setting, colour in zip(settings if names else [], COLOURS, strict=False):
        entries.append(Line2D([], [], color=colour, linewidth=4, label=literal(describe(setting.iloc[0], names), 2.5)))
    figure.legend(handles=entries, loc="outside lower center", ncols=int(figure.get_figwidth() // 2))
