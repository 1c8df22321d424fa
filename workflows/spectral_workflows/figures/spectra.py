"""Small multiples of histogram and limit density: by kernel, and by layer."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spectral_workflows.figures.spectrum import axis_limits, draw_spectrum
from spectral_workflows.figures.style import KERNEL_NAMES, Plot, literal, panels, shared_legend, wrapped_panels
from spectral_workflows.figures.view import View, describe, evenly, final_rows, kernels_of

MOST_SETTINGS = 6
MOST_LAYERED_SETTINGS = 4
MOST_LAYERS = 5
PANEL = (2.9, 2.15)


def draw_row(view: View, axes: Axes, row: int, heading: str) -> None:
    """One stored spectrum, with its distances from the limit in the title."""
    spectrum, stored = view.spectrum(row), view.rows.loc[row]
    if pd.notna(stored["ks"]) and spectrum.curve_x.size:
        heading += f"\nKS {stored['ks']:.2g}, W₁ {stored['w1']:.2g}"
    elif not spectrum.curve_x.size and not spectrum.atom_masses.size:
        heading += "\nno limit law is stored"
    axes.set_title(heading)
    if spectrum.eigenvalues.size or spectrum.curve_x.size or spectrum.atom_masses.size:
        draw_spectrum(axes, spectrum, axis_limits([spectrum], view.options.scale))
    else:
        axes.set_axis_off()


def name_line(axes: Axes, text: str) -> None:
    """Name a line of panels, to the left of its first."""
    if text:
        place: dict[str, Any] = {
            "xycoords": (axes.yaxis.label, "axes fraction"),
            "xytext": (-6, 0),
            "textcoords": "offset points",
        }
        name = literal(text, 2.3)
        axes.annotate(name, (0, 0.5), rotation=90, ha="right", va="center", ma="center", fontsize=8, **place)


def _grid(
    view: View, subject: str, cells: Sequence[pd.DataFrame], lines: Sequence[dict[int, tuple[int, str]]]
) -> Figure:
    """A line of panels for each cell; a line maps a column to its row and heading. Lone panels fill rows of three."""
    shown = pd.concat(cells)
    columns = 1 + max(column for line in lines for column in line)
    if columns == 1:
        figure, flat = wrapped_panels(len(cells), 3, view.title(subject, shown), size=(3.2, 2.5))
        for cell, line, panel in zip(cells, lines, flat, strict=True):
            row, heading = line[0]
            setting = describe(cell.iloc[0], view.varying(shown))
            draw_row(view, panel, row, literal(f"{heading}\n{setting}", 2.8))
        shared_legend(figure, columns=4)
        return figure
    figure, axes = panels(len(cells), columns, view.title(subject, shown), PANEL)
    for cell, line, line_axes in zip(cells, lines, axes, strict=True):
        for column, panel in enumerate(line_axes):
            if column in line:
                draw_row(view, panel, *line[column])
            else:
                panel.remove()
        name_line(line_axes[min(line)], describe(cell.iloc[0], view.varying(shown)))
    shared_legend(figure, columns=min(2 * columns, 5))
    return figure


def spectra(view: View) -> Iterator[Plot]:
    """The input's Gram matrix and each kernel at the last layer."""
    rows = view.rows[view.rows["epoch"] < 0]
    if rows.empty:
        return
    cells, note = view.choose_cells(rows, MOST_SETTINGS)
    shown = pd.concat(cells)
    columns = ["input"] * bool((shown["layer"] == 0).any()) + kernels_of(shown[shown["layer"] > 0])
    lines = []
    for cell in cells:
        inputs = cell.index[cell["layer"] == 0]
        line = {0: (inputs[0], "input Gram matrix")} if len(inputs) else {}
        for row, stored in final_rows(cell[cell["layer"] > 0]).iterrows():
            layer = "" if stored["layer"] == stored["depth"] else f", layer {stored['layer']}"
            line[columns.index(stored["kernel"])] = (row, KERNEL_NAMES[stored["kernel"]] + layer)
        lines.append(line)
    caption = (
        "Eigenvalues of each kernel and its limit law. An atom's stem has its mass as a share of the panel's height."
    )
    yield Plot("spectra", caption + note, _grid(view, "Kernel spectra", cells, lines))


def layers(view: View) -> Iterator[Plot]:
    """The CK from the first layer to the last."""
    rows = view.rows.query("kernel == 'ck' and epoch < 0 and layer > 0")
    rows = rows[rows.duplicated("key", keep=False)]
    if rows.empty:
        return
    cells, note = view.choose_cells(rows, MOST_LAYERED_SETTINGS)
    lines = []
    for cell in cells:
        by_layer = dict(zip(cell["layer"], cell.index, strict=True))
        chosen = evenly(list(by_layer), MOST_LAYERS)
        lines.append({column: (by_layer[layer], f"layer {layer}") for column, layer in enumerate(chosen)})
    caption = "Eigenvalues of the CK and its limit law, layer by layer."
    yield Plot("layers", caption + note, _grid(view, "The CK at each layer", cells, lines))
