"""Any stored number over two axes, with a third as panels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.image import AxesImage

from spectral_workflows.errors import UsageError
from spectral_workflows.figures.style import (
    COLOUR_MAP,
    DISTANCE_NAMES,
    KERNEL_NAMES,
    Plot,
    literal,
    panels,
    plain_log_ticks,
)
from spectral_workflows.figures.view import View, describe, evenly, final_rows, is_set, kernels_of, label, value_text

# With no column named, the first of these that the rows have.
DEFAULT_VALUES = ("test_score", "w1", "best_ridge_error_predicted", "bulk_condition_number")
MOST_PANELS = 12
PANELS_PER_LINE = 4
MOST_TICKS = 9
MOST_LABELLED_CELLS = 8  # along a side
LOG_RANGE = 30.0


def heatmap(view: View) -> Iterator[Plot]:
    """The mean over seeds. Parameters that aren't on an axis are held at one value, never averaged."""
    value = view.options.value or _default_value(view)
    if value is None:
        return
    rows = _rows_with(view, value)
    names = list(view.options.axes) or _default_axes(view, rows)
    if len(names) < 2:
        if view.options.value:
            raise UsageError(f"a heat map of {value} needs two parameters that vary; name them with --axes X,Y")
        return
    if not (view.options.value or view.options.axes) and len(rows.drop_duplicates(names[:2])) < 4:
        return  # a few paired cells, not a grid
    rows, note = _hold_the_rest(view, rows, names)
    x, y, *third = names
    groups = _panels(rows, third)
    if len(groups) > MOST_PANELS:
        note += f" {MOST_PANELS} of {len(groups)} panels are shown; filters choose others."
        groups = [groups[place] for place in evenly(range(len(groups)), MOST_PANELS)]

    levels = {name: pd.Index(rows[name].unique()).sort_values() for name in (x, y)}
    tables = [
        group.groupby([y, x], dropna=False)[value].mean().unstack().reindex(index=levels[y], columns=levels[x])
        for _, group in groups
    ]
    norm = _colour_scale(np.concatenate([table.to_numpy(float).ravel() for table in tables]), view.options.scale)
    value_name = DISTANCE_NAMES.get(value, value.replace("_", " "))
    columns = _columns(len(groups), rows["kernel"].nunique())
    seeds = ("seed",) if "seed" not in names else ()
    # A parameter that changes along with an axis, as in a zipped grid, would otherwise pass for that axis's effect.
    tied = ", ".join(map(label, view.varying(rows, besides=(*names, "seed"))))
    title = view.title(value_name + f" (also varying: {tied})" * bool(tied), rows, seeds)
    figure, axes = panels(-(-len(groups) // columns), columns, title, (3.3, 2.7))
    for panel, (heading, _), table in zip(axes.ravel(), groups, tables, strict=False):
        image = _draw_table(panel, table, norm)
        panel.set(title=literal(heading, 3.0), xlabel=literal(label(x)), ylabel=literal(label(y)))
    for inner in axes[:, 1:].ravel():
        inner.set_ylabel("")
        inner.tick_params(labelleft=False)
    for spare in axes.ravel()[len(groups) :]:
        spare.remove()
    bar = figure.colorbar(image, ax=list(figure.axes), label=literal(value_name), aspect=20 * len(axes))
    if isinstance(norm, LogNorm):
        plain_log_ticks(bar.ax.yaxis)
    caption = f"{value_name} over {label(x)} and {label(y)}, averaged over seeds. Grey cells have no finite value."
    yield Plot(f"heatmap-{value}", caption + note, figure)


def _default_value(view: View) -> str | None:
    """Of the usual columns, the one that the most cells have."""
    counts = {name: view.having(name)["key"].nunique() for name in DEFAULT_VALUES}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] else None


def _rows_with(view: View, value: str) -> pd.DataFrame:
    numeric = [name for name in view.rows if view.rows[name].dtype.kind in "if" and is_set(view.rows[name]).any()]
    if value not in numeric:
        choices = ", ".join(name for name in numeric if name not in view.parameters)
        raise UsageError(f"--value {value}: the chosen rows hold no such number; choose from {choices}")
    allowed = [*view.store.parameters, "layer", "epoch"]
    axes = view.options.axes
    if axes and (len(axes) not in (2, 3) or len(set(axes)) < len(axes) or not set(axes) <= set(allowed)):
        raise UsageError(f"--axes {','.join(axes)}: give two or three of {', '.join(allowed)}")
    return final_rows(view.having(value), keep=axes)


def _default_axes(view: View, rows: pd.DataFrame) -> list[str]:
    """The three parameters with most values, text last, leaving out any that follows from the others."""
    names: list[str] = []
    combinations = 1
    for name in sorted(view.varying(rows, besides=("seed",)), key=lambda name: -rows[name].nunique()):
        count = len(rows.drop_duplicates([*names, name]))
        if count > combinations and len(names) < 3 and is_set(rows[name]).all():
            names.append(name)
            combinations = count
    return sorted(names, key=lambda name: rows[name].dtype.kind not in "if")


def _hold_the_rest(view: View, rows: pd.DataFrame, names: list[str]) -> tuple[pd.DataFrame, str]:
    """Fix each other parameter that would put two settings in one cell, at its value that fills most cells."""
    held = []
    for name in view.varying(rows, besides=(*names, "seed")):
        pairs = rows.drop_duplicates([*names, name])
        if pairs.duplicated(names).any():
            counts = pairs[name].value_counts(dropna=False).sort_index(ascending=False)
            rows = rows[rows[name].isin([counts.idxmax()])]
            held.append(name)
    fixed = describe(rows.iloc[0], held)
    return rows, f" Held at {fixed}; filters choose other values." if fixed else ""


def _panels(rows: pd.DataFrame, third: list[str]) -> list[tuple[str, pd.DataFrame]]:
    """A heading and rows for each kernel and each value of the third axis."""
    groups = []
    for kernel in kernels_of(rows):
        of_kernel = rows[rows["kernel"] == kernel]
        for part in [part for _, part in of_kernel.groupby(third, dropna=False)] if third else [of_kernel]:
            groups.append((", ".join(filter(None, [KERNEL_NAMES[kernel], describe(part.iloc[0], third)])), part))
    return groups


def _columns(count: int, kernels: int) -> int:
    """A line of panels for each kernel where that fits, and otherwise lines of nearly equal length."""
    if kernels > 1 and 1 < count / kernels <= MOST_PANELS / 2 and count % kernels == 0:
        return count // kernels
    return -(-count // -(-count // PANELS_PER_LINE))


def _colour_scale(values: Any, scale: str) -> Normalize:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    if scale == "log" and low <= 0:
        raise UsageError(f"--scale log needs positive values, and the heat map's least is {low:g}")
    if 0 < low < high and (scale == "log" or (scale == "auto" and high > LOG_RANGE * low)):
        return LogNorm(low, high)
    return Normalize(low, high)


def _draw_table(axes: Axes, table: pd.DataFrame, norm: Normalize) -> AxesImage:
    values = table.to_numpy(float)
    axes.set_facecolor("0.88")
    image = axes.imshow(values, cmap=COLOUR_MAP, norm=norm, origin="lower", aspect="auto", interpolation="none")
    for axis, levels in ((axes.xaxis, table.columns), (axes.yaxis, table.index)):
        numeric = levels.dtype.kind in "if"
        places = range(0, len(levels), -(-len(levels) // (MOST_TICKS if numeric else 2 * MOST_TICKS)))
        names = [f"{levels[i]:.3g}" if levels.dtype.kind == "f" else value_text(levels[i]) for i in places]
        texts = [literal(name, 1.6) for name in names]
        axis.set_ticks(places, texts)
        if axis is axes.xaxis and sum(map(len, texts)) > 28:
            axis.set_tick_params(rotation=45 if numeric else 90)
    if max(values.shape) <= MOST_LABELLED_CELLS:
        for (line, column), value in np.ndenumerate(values):
            if not np.isnan(value):
                colour = "white" if np.isfinite(value) and norm(value) < 0.55 else "black"
                text = f"{value:.0f}" if 100 <= abs(value) < 1e4 else f"{value:.{3 if 1 <= value < 10 else 2}g}"
                axes.text(column, line, text, ha="center", va="center", fontsize=6.5, color=colour, in_layout=False)
    return image
