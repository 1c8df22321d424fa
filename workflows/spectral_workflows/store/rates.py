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
    values = pd.Series(np.asarray(errors, dtype=float), index=np.asarray(n, dtype=float))
    means = values[np.isfinite(values) & (values.index > 0)].groupby(level=0).mean()
    means = means[means > 0]
    if len(means) < 2:
        return Rate(nan, nan, nan, len(means))
    x, y = np.log(means.index.to_numpy()), np.log(means.to_numpy())
    slope, intercept = np.polyfit(x, y, 1)
    scatter = np.sum((y - intercept - slope * x) ** 2) / (len(x) - 2) if len(x) > 2 else nan
    return Rate(float(slope), float(np.sqrt(scatter / (len(x) * x.var()))), float(np.exp(intercept)), len(x))


def group_rates(rows: pd.DataFrame, by: Sequence[str], values: Sequence[str]) -> pd.DataFrame:
    """For each group, its number of sizes, and each value's `<value>_slope` and `<value>_stderr`."""
    fits = []
    for _, group in rows.groupby([rows[name] for name in by] or np.zeros(len(rows)), dropna=False):
        rates = {name: fit_rate(group["n"], group[name]) for name in values}
        figures = [figure for rate in rates.values() for figure in (rate.slope, rate.stderr)]
        fits.append([*(group[name].iloc[0] for name in by), max(rate.sizes for rate in rates.values()), *figures])
    names = [f"{name}_{part}" for name in values for part in ("slope", "stderr")]
    return pd.DataFrame(fits, columns=[*by, "sizes", *names])
