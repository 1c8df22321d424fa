"""A user's own kernels under the law of a random network, from the first checkpoint to the last."""

import re
from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes

from spectral_workflows.analysis.names import KERNEL_NAMES
from spectral_workflows.figures.spectrum import axis_limits, draw_spectrum
from spectral_workflows.figures.style import Plot, panels
from spectral_workflows.figures.text import literal
from spectral_workflows.figures.view import View, evenly, selection_note

MOST_MODELS = 6
MOST_EPOCHS = 4
MOST_KERNELS = 5
_LONGEST_NAME = 40


def compared(view: View) -> Iterator[Plot]:
    """A figure for each of the latest models, with a line of panels for each layer and kernel."""
    keys = view.rows["key"].drop_duplicates(keep="last")
    for key in keys.iloc[-MOST_MODELS:]:
        rows = view.rows[view.rows["key"] == key]
        epochs = evenly(rows["epoch"], MOST_EPOCHS)
        lines = [part for _, part in rows[rows["epoch"].isin(epochs)].groupby(["kernel", "layer"])]
        lines = [lines[place] for place in evenly(range(len(lines)), MOST_KERNELS)]
        model = rows["model"].iloc[0]
        title = view.title(f"{model} beside a random network", rows, ("model", "input_center", "input_unit_norm"))
        figure, axes = panels(len(lines), len(epochs), title, (3.7, 2.5))
        for line, line_axes in zip(lines, axes, strict=True):
            _draw_line(view, line, dict(zip(epochs, line_axes, strict=True)))
        # The key tells apart models whose names differ only in what a file's can't have.
        name = re.sub(r"[^A-Za-z0-9]+", "-", model)[-_LONGEST_NAME:].strip("-")
        caption = "The eigenvalues of a user's own kernel, under the limit law of a random network."
        yield Plot(
            f"compared-{name}-{key[:6]}", caption + selection_note(min(len(keys), MOST_MODELS), len(keys)), figure
        )


def _draw_line(view: View, rows: pd.DataFrame, at_epoch: dict[int, Axes]) -> None:
    """On a common axis, so that what training moves is seen to move."""
    spectra = [view.spectrum(row) for row in rows.index]
    limits = axis_limits(spectra, view.options.scale)
    for (_, stored), spectrum in zip(rows.iterrows(), spectra, strict=True):
        axes = at_epoch[stored["epoch"]]
        draw_spectrum(axes, spectrum, limits, "law of a random network", "the model's eigenvalues")
        heading = KERNEL_NAMES[stored["kernel"]] + f" of layer {stored['layer']}" * (stored["kernel"] == "ck")
        heading += f", epoch {stored['epoch']}" * (stored["epoch"] >= 0)
        fit = f"KS {stored['ks']:.2g}, W₁ {stored['w1']:.2g}" if pd.notna(stored["w1"]) else "no limit law is stored"
        axes.set_title(literal(f"{heading}\n{fit}"))
    top = max(at_epoch[epoch].get_ylim()[1] for epoch in rows["epoch"])
    for epoch, axes in at_epoch.items():
        if epoch in rows["epoch"].to_numpy():
            axes.set_ylim(0, top)
        else:
            axes.remove()
