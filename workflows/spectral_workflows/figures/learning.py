"""The test error against the width, the number of samples, the time and the ridge."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from spectral_workflows.figures.style import COLOURS, KERNEL_NAMES, Plot, literal, panels, plain_log_ticks
from spectral_workflows.figures.view import View, describe, final_rows, kernels_of, selection_note, spread_out

PREDICTED, SIMULATED = "test_error_predicted", "test_error_simulated"
FIT = ("ridge", "time")
# Each column that may run along the horizontal axis: the figure's name, and the axis's.
AGAINST = {
    "gamma": ("width", "width / n"),
    "width": ("width", "width"),
    "n": ("samples", "samples n"),
    "time": ("time", "training time"),
    "ridge": ("ridge", "ridge"),
}
FEWEST_POINTS, MOST_COLUMNS = 5, 3
_HEADROOM = 30  # The vertical axis ends at this multiple of the median error, so that a peak flattens nothing.


def learning(view: View) -> Iterator[Plot]:
    """A figure for each of those that takes enough values."""
    arrays = [name for name in (PREDICTED, SIMULATED) if name in view.store.arrays]
    if not arrays:
        return
    fits = view.store.frame([each for each in view.filters if each.column in FIT], arrays).reindex(
        columns=[*FIT, PREDICTED, SIMULATED]
    )
    lines = final_rows(view.rows[view.rows["epoch"] < 0]).drop(columns=fits.columns, errors="ignore")
    lines = lines.join(fits, how="inner")
    for x in AGAINST:
        placed = lines[(lines[x] > 0) & np.isfinite(lines[x])]
        if placed[x].nunique() >= FEWEST_POINTS:
            yield _against(view, placed, x)


def _against(view: View, lines: pd.DataFrame, x: str) -> Plot:
    """A line of panels for each kernel, a column for each network, and a colour for each ridge and time."""
    # A parameter that moves with x, as a zipped one does, is part of the curve.
    parameters = [name for name in view.varying(lines, ("seed", x)) if lines.groupby(x)[name].nunique(False).max() > 1]
    fit = [name for name in FIT if name != x and lines[name].nunique() > 1]
    by_colour = fit or parameters[-1:]
    by_column = [name for name in parameters if name not in by_colour]
    (colours, of_colours), (columns, of_columns) = (
        _chosen(lines, by_colour, len(COLOURS)),
        _chosen(lines, by_column, MOST_COLUMNS),
    )
    kernels, shared = kernels_of(lines), [name for name in FIT if name not in (x, *fit) and lines[name].max() < np.inf]
    subject = ", ".join(filter(None, ["Test error", describe(lines.iloc[0], shared)]))
    figure, axes = panels(len(kernels), len(columns), view.title(subject, lines), (3.2, 2.4), sharex=True, sharey="row")
    for kernel, line in zip(kernels, axes, strict=True):
        of_kernel = lines[lines["kernel"] == kernel]
        for column, panel in zip(columns, line, strict=True):
            for setting, colour in zip(colours, COLOURS, strict=False):
                _draw(panel, _matching(_matching(of_kernel, column), setting), x, colour)
            heading = ", ".join(filter(None, [KERNEL_NAMES[kernel], describe(column, by_column)]))
            panel.set(title=literal(heading, 3), xlabel=AGAINST[x][1] * (kernel == kernels[-1]))
            panel.set(xscale="log", yscale="log")
        errors = of_kernel[[PREDICTED, SIMULATED]].to_numpy().ravel()
        if len(errors := errors[(errors > 0) & np.isfinite(errors)]):
            line[0].set_ylim(errors.min() / 1.1, 1.1 * min(errors.max(), _HEADROOM * np.median(errors)))
        line[0].set_ylabel("test error")
        plain_log_ticks(line[0].yaxis)
    plain_log_ticks(axes[0, 0].xaxis)
    entries = [Line2D([], [], color="black", linewidth=1, label="predicted")]
    if lines[SIMULATED].notna().any():
        entries.append(Line2D([], [], color="black", marker="o", markersize=3, linestyle="", label="held-out samples"))
    for setting, colour in zip(colours if by_colour else [], COLOURS, strict=False):
        entries.append(Line2D([], [], color=colour, linewidth=4, label=literal(describe(setting, by_colour), 2.5)))
    figure.legend(
        handles=entries, loc="outside lower center", ncols=min(len(entries), int(figure.get_figwidth() / 1.5))
    )
    caption = (
        "Lines are predicted from the limit law, and leave the panel where the error diverges. Points are measured on "
        "held-out samples: the mean over seeds, with its standard error."
    )
    note = selection_note(len(colours) * len(columns), of_colours * of_columns)
    return Plot(f"test-error-{AGAINST[x][0]}", caption + note, figure)


def _chosen(lines: pd.DataFrame, names: Sequence[str], most: int) -> tuple[list[pd.Series], int]:
    """Up to `most` combinations of these columns' values, and how many there are."""
    every = lines[list(names)].drop_duplicates() if names else lines.iloc[:1, :0]
    return [setting for _, setting in spread_out(every, names, most).astype(object).iterrows()], len(every)


def _matching(lines: pd.DataFrame, setting: pd.Series) -> pd.DataFrame:
    for name, value in setting.items():
        lines = lines[lines[name].isin([value])]
    return lines


def _draw(panel: Axes, lines: pd.DataFrame, x: str, colour: str) -> None:
    lines = lines.replace({PREDICTED: {np.inf: 1e30}})  # Drawn, it leaves the panel; infinity would leave a gap.
    groups = lines.groupby(1 / lines[x] if x == "gamma" else lines[x])
    panel.plot(groups[PREDICTED].mean(), color=colour, linewidth=1)
    measured = groups[SIMULATED].agg(["mean", "sem"]).dropna(subset="mean")
    panel.errorbar(
        measured.index, measured["mean"], measured["sem"], fmt="o", color=colour, markersize=3, linewidth=0.8
    )
