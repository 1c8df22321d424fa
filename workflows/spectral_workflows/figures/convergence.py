"""The distance from the limit against n, with fitted slopes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from spectral_workflows.analysis.rates import fit_rate
from spectral_workflows.figures.style import (
    COLOURS,
    DISTANCE_NAMES,
    KERNEL_NAMES,
    MARKERS,
    Plot,
    literal,
    panels,
    plain_log_ticks,
)
from spectral_workflows.figures.view import View, describe, final_rows, kernels_of, selection_note, spread_out


def convergence(view: View) -> Iterator[Plot]:
    """A panel for each kernel and distance, and a line for each setting that was run at several n."""
    rows = final_rows(view.having("w1").query("epoch < 0"))
    rows = rows[(rows["w1"] > 0) & (rows["ks"] > 0)]
    if rows.empty:
        return
    names = view.varying(rows, besides=("n", "seed"))
    rows = rows.assign(setting=rows.groupby(names, dropna=False).ngroup() if names else 0)
    rows = rows[rows.groupby("setting")["n"].transform("nunique") > 1]
    if rows.empty:
        return
    settings = rows.drop_duplicates("setting")
    chosen = spread_out(settings, names, len(COLOURS))
    rows = rows[rows["setting"].isin(chosen["setting"])]
    kernels = kernels_of(rows)

    title = view.title("Distance from the limit law", rows, besides=("seed",))
    figure, axes = panels(len(DISTANCE_NAMES), len(kernels), title, (3.1, 2.5), sharex=True, sharey="row")
    for distance, line in zip(DISTANCE_NAMES, axes, strict=True):
        for kernel, panel in zip(kernels, line, strict=True):
            for setting, colour, marker in zip(chosen["setting"], COLOURS, MARKERS, strict=False):
                part = rows[(rows["setting"] == setting) & (rows["kernel"] == kernel)]
                if not part.empty:
                    _draw_errors(panel, part, distance, colour, marker)
            panel.set(xscale="log", yscale="log", title=KERNEL_NAMES[kernel], xlabel="n")
            panel.legend(loc="best", ncols=1 + (len(chosen) > 3), fontsize=7, handlelength=1, columnspacing=0.8)
        line[0].set_ylabel(DISTANCE_NAMES[distance])
        plain_log_ticks(line[0].yaxis)
    for panel in axes[0]:
        panel.set_xlabel("")
    plain_log_ticks(axes[0, 0].xaxis)
    if rows["n"].nunique() <= 5:
        axes[0, 0].set_xticks(sorted(set(rows["n"])))
        axes[0, 0].set_xticks([], minor=True)
    if len(chosen) > 1:
        labels = [literal(describe(row, view.varying(chosen, ("n", "seed"))), 4.5) for _, row in chosen.iterrows()]
        handles = [Line2D([], [], color=c, marker=m) for c, m in zip(COLOURS, MARKERS, strict=True)]
        figure.legend(handles[: len(labels)], labels, loc="outside lower center", ncols=min(len(kernels), 2))
    caption = (
        "Points are means over seeds, and bands run from the least seed's distance to the greatest. "
        "Lines are least-squares fits of log distance against log n."
    )
    yield Plot("convergence", caption + selection_note(len(chosen), len(settings)), figure)


def _draw_errors(axes: Axes, rows: pd.DataFrame, distance: str, colour: str, marker: str) -> None:
    spread = rows.groupby("n")[distance].agg(["mean", "min", "max"])
    sizes, rate = spread.index.to_numpy(float), fit_rate(rows["n"], rows[distance])
    axes.fill_between(sizes, spread["min"], spread["max"], color=colour, alpha=0.18, linewidth=0)
    slope = f"slope {rate.slope:.2f}".replace("-", "−") if np.isfinite(rate.slope) else "one size only"
    axes.plot(sizes, spread["mean"], marker, color=colour, markersize=4, label=slope)
    axes.plot(sizes, rate.prefactor * sizes**rate.slope, color=colour, linewidth=1)
