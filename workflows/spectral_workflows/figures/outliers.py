"""The strongest spike's outlier, through the CK's layers and in each other kernel."""

from collections.abc import Iterator

from spectral_workflows.figures.draw_curves import curve_figure
from spectral_workflows.figures.standard_curves import at_largest_n, chosen_curves, stored_points, title_of
from spectral_workflows.figures.style import Plot
from spectral_workflows.figures.view import View


def outliers(view: View) -> Iterator[Plot]:
    if points := stored_points(view, ["top_outlier", "top_overlap"], ["layer"]):
        points, curves, caption = chosen_curves(at_largest_n(points, "layer"), "layer", ["value", "kernel"])
        figure = curve_figure(curves, title_of(view, "The outlier from the input's largest eigenvalue", points))
        for panel, value in zip(figure.axes, curves.panels["value"], strict=True):
            if value == "top_overlap":
                panel.set(yscale="linear", ylim=(-0.03, 1.03))
        sinking = "A predicted outlier ends where it sinks into the bulk."
        yield Plot("outliers", f"Each setting is at its largest n. {caption} {sinking}", figure)
