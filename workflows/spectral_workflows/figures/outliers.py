"""The strongest spike's outlier, through the CK's layers and in each other kernel."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.ticker import MaxNLocator

from spectral_workflows.figures.pairs import CAPTION, coloured_settings, draw_pair, pair_legend
from spectral_workflows.figures.style import COLOURS, KERNEL_NAMES, Plot, panels, plain_log_ticks
from spectral_workflows.figures.view import View, kernels_of


def outliers(view: View) -> Iterator[Plot]:
    rows = view.having("top_spike")
    if rows.empty:
        return
    settings, note = coloured_settings(view, rows)
    rows = pd.concat(settings)
    kernels = kernels_of(rows)
    title = view.title("The outlier from the input's largest eigenvalue", rows, ("seed",))
    widths = [3 if kernel == "ck" else 2 for kernel in kernels]
    figure, axes = panels(2, len(kernels), title, sharex="col", width_ratios=widths)
    for kernel, column in zip(kernels, axes.T, strict=True):
        for name, panel in zip(("outlier", "overlap"), column, strict=True):
            for setting, colour in zip(settings, COLOURS, strict=False):
                part = setting[setting["kernel"] == kernel].reindex(
                    columns=["layer", f"top_{name}_predicted", f"top_{name}_simulated"]
                )
                means = part.groupby("layer").mean()
                draw_pair(panel, means.index.to_numpy(), *means.to_numpy().T, colour=colour)
        column[0].set(title=KERNEL_NAMES[kernel], ylabel="eigenvalue", yscale="log")
        column[1].set(xlabel="layer", ylabel="squared overlap", ylim=(-0.03, 1.03))
        column[1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        plain_log_ticks(column[0].yaxis)
    pair_legend(view, figure, settings)
    yield Plot("outliers", f"{CAPTION} A predicted eigenvalue ends where it sinks into the bulk.{note}", figure)
