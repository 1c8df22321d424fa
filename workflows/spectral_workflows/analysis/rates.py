"""Convergence rates: the slope of log(error) against log(n)."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Rate:
    """error ≈ prefactor · n^slope, fitted at `sizes` values of n."""

    slope: float
    stderr: float
    prefactor: float
    sizes: int


def fit_rate(n: ArrayLike, errors: ArrayLike) -> Rate:
    """Least squares on the logarithm of the mean error at each n; pass one entry for each seed.

    Errors that aren't finite are left out. The slope needs two sizes, and its standard error, which comes from the
    scatter of the means about the line, needs three: with fewer they are NaN.
    """
    n, errors = np.asarray(n, dtype=float), np.asarray(errors, dtype=float)
    usable = np.isfinite(errors) & (n > 0)
    sizes, codes = np.unique(n[usable], return_inverse=True)
    means = np.bincount(codes, errors[usable]) / np.bincount(codes)
    x, y = np.log(sizes[means > 0]), np.log(means[means > 0])
    if len(x) < 2:
        return Rate(nan, nan, nan, len(x))
    slope, intercept = np.polyfit(x, y, 1)
    scatter = np.sum((y - intercept - slope * x) ** 2) / (len(x) - 2) if len(x) > 2 else nan
    return Rate(float(slope), float(np.sqrt(scatter / (len(x) * x.var()))), float(np.exp(intercept)), len(x))


def group_rates(rows: pd.DataFrame, by: Sequence[str], values: Sequence[str]) -> pd.DataFrame:
    """For each group, its number of sizes, and each value's `<value>_slope` and `<value>_stderr`."""
    columns = {name: rows[name].to_numpy() for name in ("n", *by, *values)}
    numbers = rows.groupby([rows[name] for name in by] or np.zeros(len(rows)), dropna=False).ngroup()
    fits = []
    for _, members in sorted(numbers.groupby(numbers).indices.items()):
        rates = [fit_rate(columns["n"][members], columns[name][members]) for name in values]
        fitted = [value for rate in rates for value in (rate.slope, rate.stderr)]
        fits.append([*(columns[name][members[0]] for name in by), max(rate.sizes for rate in rates), *fitted])
    names = [f"{name}_{part}" for name in values for part in ("slope", "stderr")]
    return pd.DataFrame(fits, columns=[*by, "sizes", *names])
