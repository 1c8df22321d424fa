"""Each quantity of ridge regression against the ridge, in a line of panels for each kernel."""

from collections.abc import Iterator

from spectral_workflows.figures.draw_curves import curve_figure
from spectral_workflows.figures.standard_curves import at_largest_n, chosen_curves, stored_points, title_of
from spectral_workflows.figures.style import Plot
from spectral_workflows.figures.view import View

QUANTITIES = ("effective_dimension", "log_determinant", "training_error", "gcv", "evidence")


def regression(view: View) -> Iterator[Plot]:
    if points := stored_points(view, QUANTITIES):
        points, curves, caption = chosen_curves(at_largest_n(points, "ridge"), "ridge", ["kernel", "value"])
        figure = curve_figure(curves, title_of(view, "Ridge regression", points), size=(2.2, 2.1))
        yield Plot("regression", f"Each setting is at its largest n. {caption}", figure)
