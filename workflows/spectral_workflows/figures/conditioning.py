"""Simulated condition numbers against predicted ones."""

from collections.abc import Iterator

import numpy as np

from spectral_workflows.figures.style import COLOURS, KERNEL_NAMES, MARKERS, Plot, panels, plain_log_ticks
from spectral_workflows.figures.view import View, final_rows, kernels_of


def conditioning(view: View) -> Iterator[Plot]:
    """For a map from the theory: the cells that were simulated as a check."""
    rows = final_rows(view.having("condition_number"))
    if rows.empty or "bulk_condition_number" not in rows or view.rows["simulated"].all():
        return
    rows = rows[np.isfinite(rows["condition_number"] * rows["bulk_condition_number"])]
    if rows.empty:
        return
    figure, axes = panels(1, 1, view.title("Condition numbers", rows, ("seed",)), (4.5, 3.2))
    panel = axes[0, 0]
    for kernel, colour, marker in zip(kernels_of(rows), COLOURS, MARKERS, strict=False):
        part = rows[rows["kernel"] == kernel]
        points = part["bulk_condition_number"], part["condition_number"]
        panel.plot(*points, marker, color=colour, fillstyle="none", label=KERNEL_NAMES[kernel])
    ends = rows["bulk_condition_number"].agg(["min", "max"])
    panel.plot(ends, ends, color="0.4", linewidth=1, label="equal")
    panel.set(xscale="log", yscale="log", xlabel="from the limit law's edges", ylabel="simulated")
    plain_log_ticks(panel.xaxis)
    plain_log_ticks(panel.yaxis)
    panel.legend()
    yield Plot("conditioning", "Each simulated cell's condition number against its bulk's predicted one.", figure)
