"""Each quantity of ridge regression against the ridge, in a line of panels for each kernel."""

from collections.abc import Iterator

import pandas as pd

from spectral_workflows.figures.pairs import CAPTION, coloured_settings, draw_pair, pair_legend
from spectral_workflows.figures.style import COLOURS, KERNEL_NAMES, Plot, panels, plain_log_ticks
from spectral_workflows.figures.view import View, final_rows, kernels_of

QUANTITIES = {
    "effective_dimension": "effective dimension",
    "log_determinant": "log det(K + κ)",
    "training_error": "training error",
    "gcv": "GCV score",
    "evidence": "log evidence",
}


def regression(view: View) -> Iterator[Plot]:
    if "ridges" not in view.store.arrays:
        return
    rows = final_rows(view.rows)
    settings, note = coloured_settings(view, rows)
    settings = [setting[[view.array(row, "ridges").size > 0 for row in setting.index]] for setting in settings]
    settings = [setting for setting in settings if not setting.empty]
    if not settings:
        return
    rows = pd.concat(settings)
    kernels = kernels_of(rows)
    title = view.title("Ridge regression", rows, ("seed",))
    figure, axes = panels(len(kernels), len(QUANTITIES), title, (2.2, 2.1), sharex=True)
    for kernel, line in zip(kernels, axes, strict=True):
        for (name, axis_label), panel in zip(QUANTITIES.items(), line, strict=True):
            for setting, colour in zip(settings, COLOURS, strict=False):
                means = _by_ridge(view, setting.index[setting["kernel"] == kernel], name)
                draw_pair(panel, means.index.to_numpy(), *means.to_numpy().T, colour=colour)
            panel.set(title=KERNEL_NAMES[kernel], xscale="log", xlabel="ridge κ", ylabel=axis_label)
    plain_log_ticks(axes[0, 0].xaxis)
    pair_legend(view, figure, settings)
    yield Plot("regression", CAPTION + note, figure)


def _by_ridge(view: View, rows: pd.Index, name: str) -> pd.DataFrame:
    """The predicted and simulated means. A row may lack either, and rows of different runs may differ in ridges."""
    names = ["ridges", f"{name}_predicted", f"{name}_simulated"]
    tables = [pd.DataFrame({array: pd.Series(view.array(row, array)) for array in names}) for row in rows]
    return pd.concat(tables or [pd.DataFrame(columns=names)]).groupby("ridges").mean()
