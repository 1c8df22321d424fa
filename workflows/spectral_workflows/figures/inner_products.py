"""The pairwise inner products of the samples (appendix J.1)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from spectral_workflows.analysis.names import describe
from spectral_workflows.figures.spectrum import BARS
from spectral_workflows.figures.style import Plot, wrapped_panels
from spectral_workflows.figures.text import literal
from spectral_workflows.figures.view import View

MOST_SETTINGS = 6


def inner_products(view: View) -> Iterator[Plot]:
    rows = view.having("inner_product_low")
    if rows.empty:
        return
    cells, note = view.choose_cells(rows, MOST_SETTINGS)
    shown = pd.concat(cells)
    title = view.title("Pairwise inner products of the samples", shown, view.network_parameters)
    per_row = view.options.look.columns(min(len(shown), 3), len(shown))
    figure, axes = wrapped_panels(len(shown), per_row, title, size=(3.4, 2.4), sharex=True)
    for panel, (row, stored) in zip(axes, shown.iterrows(), strict=True):
        edges, counts = view.array(row, "inner_product_edges"), view.array(row, "inner_product_counts")
        panel.stairs(counts / counts.sum() / np.diff(edges), edges, **BARS)
        spread = f"99% lie in [{stored['inner_product_low']:.2g}, {stored['inner_product_high']:.2g}]".replace("-", "−")
        heading = f"{describe(stored, view.varying(shown, view.network_parameters))}\n{spread}"
        panel.set(title=literal(heading.strip(), 3.0), xlabel="inner product", ylabel="density")
        panel.xaxis.set_tick_params(labelbottom=True)
    yield Plot("inner-products", "The inner products of all pairs of distinct samples." + note, figure)
