"""Small multiples of histogram and limit density."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spectral_workflows.figures.names import describe
from spectral_workflows.figures.spectrum import Spectrum, axis_limits, draw_spectrum, shared_scale
from spectral_workflows.figures.style import name_line, panels, wrapped_panels
from spectral_workflows.figures.text import literal
from spectral_workflows.figures.view import View

PANEL = (2.9, 2.15)


def spectrum_grid(
    view: View, subject: str, cells: Sequence[pd.DataFrame], lines: Sequence[dict[int, tuple[int, str]]]
) -> Figure:
    """A line of panels for each cell; a line maps a column to its row and heading. Lone panels fill rows of three."""
    shown = pd.concat(cells)
    columns = 1 + max(column for line in lines for column in line)
    spectra = {row: view.spectrum(row) for line in lines for row, _ in line.values()}
    scales = [
        shared_scale([spectra[line[column][0]] for line in lines if column in line], view.options.scale)
        for column in range(columns)
    ]
    settings = [describe(cell.iloc[0], view.varying(shown)) for cell in cells]
    if columns == 1:
        figure, flat = wrapped_panels(len(cells), 3, view.title(subject, shown), size=(3.2, 2.5))
        for setting, line, panel in zip(settings, lines, flat, strict=True):
            row, heading = line[0]
            _draw_row(panel, spectra[row], view.rows.loc[row], f"{heading}\n{setting}".strip(), scales[0])
        return figure
    figure, axes = panels(len(cells), columns, view.title(subject, shown), PANEL)
    firsts = [line[0][0] for line in lines if 0 in line and view.rows.at[line[0][0], "layer"] == 0]
    one_input = len(firsts) == len(lines) > 1 and all(_same(spectra[row], spectra[firsts[0]]) for row in firsts)
    for number, (setting, line, line_axes) in enumerate(zip(settings, lines, axes, strict=True)):
        for column, panel in enumerate(line_axes):
            if column in line and not (one_input and number and not column):
                row, heading = line[column]
                _draw_row(panel, spectra[row], view.rows.loc[row], heading, scales[column])
            else:
                panel.remove()
        if own := sorted(line)[one_input:]:
            name_line(line_axes[own[0]], setting)
    if one_input:  # It stands beside all the lines, at their height.
        axes[0, 0].set_subplotspec(axes[0, 0].get_gridspec()[:, 0])
        axes[0, 0].set_box_aspect(0.6)
    return figure


def _same(one: Spectrum, other: Spectrum) -> bool:
    return all(np.array_equal(mine, vars(other)[name]) for name, mine in vars(one).items())


def _draw_row(axes: Axes, spectrum: Spectrum, stored: pd.Series, heading: str, scale: str) -> None:
    """One stored spectrum, with its distances from the limit in the title."""
    if pd.notna(stored["ks"]) and spectrum.curve_x.size:
        if pd.notna(stored.get("ks_finite")):
            heading += f" (finite law: KS {stored['ks_finite']:.2g})"
        heading += f"\nKS {stored['ks']:.2g}, W₁ {stored['w1']:.2g}"
    elif not spectrum.curve_x.size and not spectrum.atom_masses.size:
        heading += "\nno limit law is stored"
    axes.set_title(literal(heading, 2.8))
    if spectrum.is_empty:
        axes.set_axis_off()
    else:
        draw_spectrum(axes, spectrum, axis_limits([spectrum], scale))
