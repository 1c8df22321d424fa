"""Curves for the figures that are drawn unasked, which choose their own lines."""

from collections.abc import Sequence

import pandas as pd

from spectral_workflows.analysis.names import describe
from spectral_workflows.figures.curves import Curves, curves_of
from spectral_workflows.figures.points import Points, points_of, routes_of
from spectral_workflows.figures.view import View, selection_note, spread_out

MOST_LINES = 6


def stored_points(view: View, values: Sequence[str], used: Sequence[str] = ()) -> Points | None:
    """Those of the values that the rows have, or None."""
    values = [value for value in values if routes_of(view.store, value)]
    points = points_of(view, values, used) if values and not view.rows.empty else None
    return None if points is None or points.valued.empty else points


def line_axes(points: Points, x: str, panels: Sequence[str]) -> list[str]:
    """The axes that tell the lines apart. Only a number that changes at each step of x stays within a line."""
    names = points.others([x, *panels])
    for name in points.followers(x, [*panels, *names]):
        steps = points.valued[[*panels, *names, x, name]].drop_duplicates()
        if steps[name].dtype.kind not in "if" or steps.duplicated([*panels, *names, name]).any():
            names.append(name)
    return names


def at_largest_n(points: Points, x: str) -> Points:
    """Each setting at its largest n, which is the nearest to the theory."""
    table, names = points.table, ["value", x, *line_axes(points, "n", ["value", x])]
    sizes = table["n"].where(table.index.isin(points.valued.index))
    largest = sizes.groupby([table[name] for name in names], dropna=False, observed=True).transform("max")
    return points.where((table["n"] == largest) | largest.isna())


def a_few(points: Points, names: Sequence[str], most: int = MOST_LINES) -> tuple[Points, int, int]:
    """The points of up to `most` unlike settings of these axes; how many those are, and of how many."""
    if not names:
        return points, 1, 1
    every = points.valued[list(names)].drop_duplicates()
    chosen = spread_out(every, names, most)
    found = points.table[list(names)].merge(chosen.assign(_chosen=True), how="left")["_chosen"].notna()
    return points.where(found), len(chosen), len(every)


def chosen_curves(points: Points, x: str, panels: Sequence[str]) -> tuple[Points, Curves, str]:
    """A line for each of a few settings; and a caption."""
    by = line_axes(points, x.removeprefix("1/"), panels)
    points, shown, total = a_few(points, by)
    curves = curves_of(points, x, by, panels)
    return points, curves, curves.caption + selection_note(shown, total)


def title_of(view: View, subject: str, points: Points) -> str:
    """With the ridge and the time, if all the points have one."""
    table: pd.DataFrame = points.valued
    fit = [name for name in ("ridge", "time") if name in table and table[name].nunique() == 1]
    fixed = describe(table.iloc[0], [name for name in fit if table[name].iloc[0] < float("inf")])
    return view.title(", ".join(filter(None, [subject, fixed])), table, ("seed",))
