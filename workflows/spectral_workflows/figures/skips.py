"""What skips and LayerNorm do to the condition number as a network gets deeper."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from spectral_workflows.figures.pairs import coloured_settings, draw_pair, pair_legend
from spectral_workflows.figures.style import COLOURS, KERNEL_NAMES, Plot, panels, plain_log_ticks
from spectral_workflows.figures.view import View, final_rows, kernels_of

ROUTES = ["bulk_condition_number", "condition_number"]


def skips(view: View) -> Iterator[Plot]:
    """A panel for each kernel, without LayerNorm and with it, and a colour for each other setting."""
    rows = final_rows(view.rows[view.rows["epoch"] < 0])
    if not {"skip", "layer_norm"}.intersection(view.varying(rows)) or rows["depth"].nunique() < 2:
        return
    rows = rows.reindex(columns=rows.columns.union(ROUTES, sort=False))
    rows = rows[rows["kernel"].isin(rows.loc[np.isfinite(rows[ROUTES]).any(axis=1), "kernel"])]
    if rows.empty:
        return
    settings, note = coloured_settings(view, rows, besides=("depth", "layer_norm"))
    rows = pd.concat(settings)
    kernels, norms = kernels_of(rows), sorted(set(rows["layer_norm"]))
    title = view.title("The condition number against depth", rows, ("seed",))
    figure, axes = panels(len(kernels), len(norms), title, (3.6, 2.6), sharex=True, sharey="row")
    for kernel, line in zip(kernels, axes, strict=True):
        for norm, panel in zip(norms, line, strict=True):
            for setting, colour in zip(settings, COLOURS, strict=False):
                part = setting[(setting["kernel"] == kernel) & (setting["layer_norm"] == norm)]
                means = np.exp(np.log(part[ROUTES]).groupby(part["depth"]).mean())
                draw_pair(panel, means.index.to_numpy(), *means.to_numpy().T, colour=colour)
            heading = f"{KERNEL_NAMES[kernel]}, {'with' if norm else 'no'} LayerNorm"
            panel.set(title=heading, xscale="log", yscale="log", xlabel="depth" * (kernel == kernels[-1]))
        line[0].set_ylabel("condition number")
        plain_log_ticks(line[0].yaxis)
    plain_log_ticks(axes[0, 0].xaxis)
    pair_legend(view, figure, settings, besides=("depth", "layer_norm"))
    caption = (
        "Lines and crosses are the ratio of the limit law's ends, and circles that of the simulated eigenvalues, at "
        "each setting's largest n; both are geometric means over seeds. A singular kernel has no point."
    )
    yield Plot("skips", caption + note, figure)
