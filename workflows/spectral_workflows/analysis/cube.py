"""Rows laid out on the grid that they came from."""

import warnings
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
import pandas as pd
import xarray as xr

from spectral_workflows.analysis.summary import owner_of, stale_warning, swept, varying
from spectral_workflows.errors import UsageError
from spectral_workflows.store.columns import Column
from spectral_workflows.store.layout import ROWS

# Points times variables: 1.6 GB of floats.
MAX_VALUES = 200_000_000


def build_cube(
    rows: pd.DataFrame, dimensions: Sequence[str], described: Mapping[str, Column], lines: Mapping[str, pd.DataFrame]
) -> xr.Dataset:
    """A dense Dataset over `dimensions` and the parameters that were swept. The other parameters are coordinates.

    `lines` has, for each further dimension, its points and the arrays' values there, indexed as `rows` is.
    """
    parameters = [name for name in rows if described[name].parameter]
    if rows.empty:
        raise UsageError("no row of the store matches, so there is no cube")
    dimensions = [*dimensions, *swept(rows, parameters)]
    axes = {name: pd.factorize(rows[name].to_numpy(), sort=True, use_na_sentinel=False) for name in dimensions}
    shape = tuple(len(labels) for _, labels in axes.values())
    results = rows.reset_index().drop(columns=[*dimensions, *parameters])
    lines = {name: table[table.index.isin(rows.index)] for name, table in lines.items()}
    points = {name: pd.factorize(table.pop(name).to_numpy(), sort=True) for name, table in lines.items() if len(table)}
    depth = results.shape[1] + sum(len(labels) * lines[name].shape[1] for name, (_, labels) in points.items())
    if prod(shape) * depth > MAX_VALUES:
        sizes = " x ".join(f"{size} {name}" for name, size in zip(dimensions, shape, strict=True))
        raise UsageError(f"a cube of {sizes} has over {MAX_VALUES:,} values; pass filters, or use the table")

    places = np.ravel_multi_index(tuple(codes for codes, _ in axes.values()), shape)
    _refuse_collisions(rows, pd.Series(places))
    if stale := stale_warning(rows, parameters):
        warnings.warn(stale, stacklevel=3)
    variables = {}
    for name in results:
        items = results[name].to_numpy()
        missing = {"f": np.nan, "i": -1, "O": ""}.get(items.dtype.kind, 0)
        dense = np.empty(prod(shape), items.dtype)
        dense.fill(missing)
        dense[places] = items
        variables[name] = xr.Variable(dimensions, dense.reshape(shape), _attributes(described.get(name)), fastpath=True)
    for dimension, (codes, labels) in points.items():
        for name, values in lines[dimension].items():
            dense = np.full((prod(shape), len(labels)), np.nan)
            dense[places[rows.index.get_indexer(values.index)], codes] = values
            variables[name] = xr.Variable(
                [*dimensions, dimension], dense.reshape(*shape, -1), _attributes(described[name])
            )
    fixed = {name: rows[name].iloc[0] for name in parameters if name not in dimensions}
    for name in varying(rows, fixed):
        owner = owner_of(name)
        fixed[name] = (owner, rows.drop_duplicates(owner).sort_values(owner)[name].to_numpy())
    return xr.Dataset(variables, coords={name: labels for name, (_, labels) in (axes | points).items()} | fixed)


def _attributes(column: Column | None) -> dict[str, str]:
    return {"long_name": column.description} if column and column.description else {}


def _refuse_collisions(rows: pd.DataFrame, places: "pd.Series[int]") -> None:
    repeated = places[places.duplicated()]
    if len(repeated):
        clash = rows[(places == repeated.iloc[0]).to_numpy()]
        differences = varying(clash, ["layer", "epoch", "sweep", "run", "key"])
        raise UsageError(
            f"rows {clash.index[0]} and {clash.index[1]} (along {ROWS}) fall on one point of the cube; "
            f"they differ in {', '.join(differences)}, so filter on one of those"
        )
