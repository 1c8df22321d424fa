"""What skips and LayerNorm do to the condition number as a network gets deeper."""

from collections.abc import Iterator

import numpy as np

from spectral_workflows.figures.draw_curves import curve_figure
from spectral_workflows.figures.points import ROUTES
from spectral_workflows.figures.standard_curves import at_largest_n, chosen_curves, stored_points, title_of
from spectral_workflows.figures.style import Plot
from spectral_workflows.figures.view import View


def skips(view: View) -> Iterator[Plot]:
    """A panel for each kernel, without LayerNorm and with it, and a line for each other setting."""
    view = view.untrained()
    if not {"skip", "layer_norm"}.intersection(view.varying(view.rows)) or view.rows["depth"].nunique() < 2:
        return
    if not (points := stored_points(view, ["condition_number"])):
        return
    table = points.table
    points = points.where(table["kernel"].isin(table.loc[np.isfinite(table[list(ROUTES)]).any(axis=1), "kernel"]))
    if not points.table.empty:
        panels = [name for name in ("kernel", "layer_norm") if name in points.axes]
        points, curves, caption = chosen_curves(at_largest_n(points, "depth"), "depth", panels)
        title = title_of(view, "The condition number against depth", points)
        figure = curve_figure(curves, title, size=(3.6, 2.6), xscale="log", yscale="log")
        yield Plot("skips", f"Each setting is at its largest n. {caption}", figure)
