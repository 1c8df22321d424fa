"""The tables that `kernel-spectra query` prints."""

from collections.abc import Sequence

import pandas as pd

from spectral_workflows.analysis.filters import Filter, Filters, parse_filters
from spectral_workflows.analysis.rates import group_rates
from spectral_workflows.analysis.reader import Store
from spectral_workflows.analysis.summary import (
    distances_in,
    distances_of,
    group_means,
    owner_of,
    stale_warning,
    swept,
    varying,
)
from spectral_workflows.errors import UsageError
from spectral_workflows.store.layout import ROWS

# Shown even where they don't vary, since a row means little without them.
ALWAYS_SHOWN = ("activation", "depth", "input", "n", "seed", "kernel", "layer")
LISTED_VALUES = 8
# These give too many columns to show unasked.
OUR_MEASURES = ("outliers", "inner_products", "images")


def list_rows(store: Store, filters: Filters, columns: Sequence[str] | None, sort: Sequence[str] = ()) -> pd.DataFrame:
    """The named columns; by default those that tell the rows apart, errors, measures, and what was asked about."""
    if columns is not None:
        names = store.columns if list(columns) == ["all"] else columns
        rows = store.frame(filters, [name for name in (*names, *sort) if name != ROWS]).reset_index()
        order = [*([ROWS] if names is not columns else []), *names, *sort]
        for dimension in rows.columns.difference([ROWS, *order], sort=False)[::-1]:
            order.insert(
                next((place for place, name in enumerate(order) if store.dimensions_of(name)), len(order)), dimension
            )
        return rows[list(dict.fromkeys(order))]
    conditions = parse_filters(filters)
    asked = [name for name in (*(each.column for each in conditions), *sort) if name != ROWS]
    own = [name for name in store.columns if store.described[name].measure not in ("", *OUR_MEASURES)]
    rows = store.frame(conditions, [*_axes(store), "status", *distances_in(store.columns), *own, "error", *asked])
    kept = {
        *ALWAYS_SHOWN,
        *_telling(rows, _axes(store)),
        "status",
        *distances_of(rows),
        *own,
        *asked,
        *(dimension for name in asked for dimension in store.dimensions_of(name)),
    }
    if (rows.error != "").any():
        kept.add("error")
    return rows[[name for name in rows if name in kept]].reset_index()


def summarise(
    store: Store, filters: Filters, values: Sequence[str] | None, by: Sequence[str] | None, *, rates: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Means, or rates against n, of the rows that are ok, with remarks on what was left out or pooled.

    By default a group is all that differs only in the seed, and for rates in n too.
    """
    conditions: tuple[Filter, ...] = parse_filters(filters)
    values = list(dict.fromkeys(values or distances_of(store.frame(conditions, distances_in(store.columns)))))
    rows = store.frame(conditions, [*_axes(store), "status", "basis", "measured", *values, *(by or ())])
    for name in values:
        if not pd.api.types.is_numeric_dtype(rows[name]):
            raise UsageError(f"--columns: {name} is text, and only numbers can be averaged; did you mean --group-by?")
    failed = int((rows.status != "ok").sum())
    rows = rows[rows.status == "ok"]
    remarks = [f"{failed} failed rows are left out"] if failed else []
    if stale := stale_warning(rows, store.parameters):
        remarks.append(stale)

    pooled = ("seed", "n") if rates else ("seed",)
    telling = {"kernel", *_telling(rows, _axes(store))}
    distinct = [name for name in _axes(store) if name in telling and name not in pooled]
    distinct += [name for name in rows if store.dimensions_of(name) == (name,)]
    groups = distinct if by is None else list(dict.fromkeys(by))
    if mixed := [name for name in distinct if name not in groups and _varies_within(rows, name, groups)]:
        remarks.append(f"groups mix rows of different {', '.join(mixed)}")
    if both := [name for name in values if name in groups]:
        raise UsageError(f"--columns: {both[0]} tells the groups apart, so it has no mean; see --group-by")
    # An integer that doesn't apply must not be averaged as -1.
    rows = rows.assign(**{name: rows[name].where(rows[name] != -1) for name in values if rows[name].dtype.kind == "i"})
    if not rates:
        return group_means(rows, groups, values), remarks
    fits = group_rates(rows, groups, values)
    if len(fits) and fits.sizes.max() < 2:
        remarks.append("a rate needs positive values at two or more n, and no group has them; --group-by joins groups")
    return fits, remarks


def explain_no_rows(store: Store, filters: Filters) -> str:
    """Name the first filter that no row meets, with the values that its column does take."""
    for condition in parse_filters(filters):
        if condition.column != ROWS and not len(store.frame([condition], [])):
            stored = store.frame(columns=[condition.column])[condition.column].dropna().drop_duplicates()
            texts = [
                f"{value:.6g}" if isinstance(value, float) else repr(value).strip("'")
                for value in sorted(stored.tolist())
                if value not in (-1, "")
            ]
            listed = " | ".join(texts[:LISTED_VALUES]) + (" | ..." if len(texts) > LISTED_VALUES else "")
            return f"no row matches {condition}; the store's values of {condition.column}: {listed or 'none'}"
    return "no row matches"


def _axes(store: Store) -> list[str]:
    return [*store.parameters, "kernel", "layer", "epoch"]


def _telling(rows: pd.DataFrame, axes: Sequence[str]) -> list[str]:
    """An activation's parameters are in its name too, but a plot needs them as numbers."""
    return [*swept(rows, axes), *varying(rows, [name for name in axes if owner_of(name) == "activation"])]


def _varies_within(rows: pd.DataFrame, name: str, groups: Sequence[str]) -> bool:
    return len(rows[[*groups, name]].drop_duplicates()) > (len(rows[list(groups)].drop_duplicates()) if groups else 1)
