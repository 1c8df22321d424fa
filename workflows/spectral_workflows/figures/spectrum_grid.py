"""Small multiples of histogram and limit density."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spectral_workflows.figures.spectrum import axis_limits, draw_spectrum
from spectral_workflows.figures.style import literal, name_line, panels, shared_legend, wrapped_panels
from spectral_workflows.figures.view import View, describe

PANEL = (2.9, 2.15)


def spectrum_grid(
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
            _draw_row(view, panel, row, literal(f"{heading}\n{setting}", 2.8))
        shared_legend(figure, columns=4)
        return figure
    figure, axes = panels(len(cells), columns, view.title(subject, shown), PANEL)
    for cell, line, line_axes in zip(cells, lines, axes, strict=True):
        for column, panel in enumerate(line_axes):
            if column in line:
                _draw_row(view, panel, *line[column])
            else:
                panel.remove()
        name_line(line_axes[min(line)], describe(cell.iloc[0], view.varying(shown)))
    shared_legend(figure, columns=min(2 * columns, 5))
    return figure


def _draw_row(view: View, axes: Axes, row: int, heading: str) -> None:
    """One stored spectrum, with its distances from the limit in the title."""
    spectrum, stored = view.spectrum(row), view.rows.loc[row]
    if pd.notna(stored["ks"]) and spectrum.curve_x.size:
        if pd.notna(stored.get("ks_finite")):
            heading += f" (finite law: KS {stored['ks_finite']:.2g})"
        heading += f"\nKS {stored['ks']:.2g}, W₁ {stored['w1']:.2g}"
    elif not spectrum.curve_x.size and not spectrum.atom_masses.size:
        heading += "\nno limit law is stored"
    axes.set_title(heading)
    if spectrum.eigenvalues.size or spectrum.curve_x.size or spectrum.atom_masses.size:
        draw_spectrum(axes, spectrum, axis_limits([spectrum], view.options.scale))
    else:
        axes.set_axis_off()
