"""Simulated condition numbers against predicted ones."""

from collections.abc import Iterator

import numpy as np

from spectral_workflows.figures.curves import curves_of
from spectral_workflows.figures.draw_curves import curve_figure
from spectral_workflows.figures.standard_curves import stored_points, title_of
from spectral_workflows.figures.style import Plot, ink
from spectral_workflows.figures.view import View

BULK = "bulk_condition_number"


def conditioning(view: View) -> Iterator[Plot]:
    """For a map from the theory: the cells that were simulated as a check."""
    if BULK not in view.rows or view.rows["simulated"].all():
        return
    if not (points := stored_points(view, ["condition_number_simulated"], [BULK])):
        return
    points = points.where(np.isfinite(points.table["simulated"] * points.table[BULK]))
    if points.table.empty:
        return
    curves = curves_of(points, BULK, ["kernel"], [])
    title = title_of(view, "Condition numbers", points)
    figure = curve_figure(curves, title, size=(4.5, 3.2), xscale="log", yscale="log")
    ends = curves.table["x"].agg(["min", "max"])
    figure.axes[0].plot(ends, ends, color=ink(), alpha=0.6, linestyle="-", marker="", label="equal")
    figure.axes[0].set(xlabel="from the limit law's edges", ylabel="simulated")
    yield Plot(
        "conditioning", f"Simulated condition numbers against the bulk's predicted ones. {curves.caption}", figure
    )
