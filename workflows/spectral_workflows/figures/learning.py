"""The test error against the width, the number of samples, the time and the ridge."""

from collections.abc import Iterator

import numpy as np

from spectral_workflows.figures.curves import curves_of
from spectral_workflows.figures.draw_curves import curve_figure
from spectral_workflows.figures.points import Points
from spectral_workflows.figures.standard_curves import a_few, line_axes, stored_points, title_of
from spectral_workflows.figures.style import Plot
from spectral_workflows.figures.view import View, selection_note

# Each axis that the error may be drawn against, and the end of its figure's name.
AGAINST = {"1/gamma": "width", "width": "width", "n": "samples", "time": "time", "ridge": "ridge"}
FEWEST_POINTS, MOST_COLUMNS = 5, 3


def learning(view: View) -> Iterator[Plot]:
    """A figure for each of those that takes enough values."""
    if points := stored_points(view.untrained(), ["test_error"]):
        for x in AGAINST:
            places = points.table[x.removeprefix("1/")]
            placed = points.where((places > 0) & np.isfinite(places))
            if placed.valued[places.name].nunique() >= FEWEST_POINTS:
                yield _against(view, placed, x)


def _against(view: View, points: Points, x: str) -> Plot:
    """A line of panels for each kernel, a column for each network, and a line for each ridge and time."""
    others = line_axes(points, x.removeprefix("1/"), ["kernel"])
    by = [name for name in others if name in ("ridge", "time")] or others[-1:]
    across = [name for name in others if name not in by]
    points, lines, of_lines = a_few(points, by)
    points, columns, of_columns = a_few(points, across, MOST_COLUMNS)
    curves = curves_of(points, x, by, ["kernel", *across])
    title = title_of(view, "Test error", points)
    figure = curve_figure(curves, title, columns if len(across) != 1 else None, xscale="log")
    caption = f"{curves.caption} The simulation is measured on held-out samples."
    return Plot(f"test-error-{AGAINST[x]}", caption + selection_note(lines * columns, of_lines * of_columns), figure)
