"""The spectra of the input's Gram matrix and of each kernel at the last layer."""

from collections.abc import Iterator

import pandas as pd

from spectral_workflows.analysis.names import KERNEL_NAMES
from spectral_workflows.figures.spectrum_grid import spectrum_grid
from spectral_workflows.figures.style import Plot
from spectral_workflows.figures.view import View, final_rows, kernels_of

MOST_SETTINGS = 6


def spectra(view: View) -> Iterator[Plot]:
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
    caption = "Eigenvalues of each kernel and its limit law. An arrow marks an atom, whose mass is written beside it."
    if "ks_finite" in shown and shown["ks_finite"].notna().any():
        caption += " An NTK's finite law takes a few numbers from its network's backward pass, and no eigenvalue."
    yield Plot("spectra", caption + note, spectrum_grid(view, "Kernel spectra", cells, lines))
