"""The distance from the limit against n, with fitted slopes."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from matplotlib.axes import Axes

from spectral_workflows.analysis.rates import at_fixed_ratio, fit_rate
from spectral_workflows.figures.draw_curves import curve_figure
from spectral_workflows.figures.standard_curves import chosen_curves, line_axes, stored_points, title_of
from spectral_workflows.figures.style import Plot, line_style
from spectral_workflows.figures.view import View

PANELS = ["value", "kernel"]


def convergence(view: View) -> Iterator[Plot]:
    """A panel for each distance and kernel, and a line for each setting that was run at several n."""
    rows, remarks = at_fixed_ratio(view.untrained().rows, [*view.parameters, "kernel", "layer"])
    view = replace(view, rows=rows)
    if not (points := stored_points(view, ["w1", "ks"])):
        return
    points = points.where(points.table["simulated"] > 0)
    if points.table.empty:
        return
    settings = points.table.groupby([*PANELS, *line_axes(points, "n", PANELS)], dropna=False, observed=True)
    points = points.where(settings["n"].transform("nunique") > 1)
    if points.table.empty:
        return
    points, curves, caption = chosen_curves(points, "n", PANELS)
    title = title_of(view, "Distance from the limit law", points)
    figure = curve_figure(curves, title, size=(3.1, 2.5), unlike=["value"], xscale="log", yscale="log", join=False)
    for axes, (_, table) in zip(figure.axes, curves.table.groupby("panel"), strict=True):
        _draw_rates(axes, table)
    # The slopes stand above the data. A line of panels shares its vertical axis.
    for first in curves.panels.drop_duplicates("value").index:
        low, high = figure.axes[first].get_ylim()
        figure.axes[first].set_ylim(low, high * (high / low) ** (0.11 * -(-len(curves.lines) // 2)))
    caption += " Lines are least-squares fits of log distance against log n."
    yield Plot("convergence", caption + "".join(f" Here {remark}." for remark in remarks), figure)


def _draw_rates(axes: Axes, table: pd.DataFrame) -> None:
    fits, slopes = [], []
    for line, curve in table.groupby("line"):
        rate = fit_rate(curve["x"], curve["simulated"])
        fits += axes.plot(curve["x"], rate.prefactor * curve["x"] ** rate.slope, **line_style(line), markevery=[])
        fits[-1].set_fillstyle("none")
        slopes.append(f"slope {rate.slope:.2f}".replace("-", "−"))
    axes.legend(fits, slopes, loc="upper right", ncols=2, fontsize="small")
