"""The law μ₀ of the eigenvalues of the input's Gram matrix."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spectral_core.arrays import Floats, finite_vector, real_number


class Empirical:
    """A law with finitely many eigenvalues, such as those of your own samples' Gram matrix `x @ x.T`.

    An eigensolver's round-off is removed. Values that are no more than a few dozen units in the last place of the
    largest one count as 0. Values that differ by as little, and also share nine digits, count as equal. The unit for
    zeros is that of the array's dtype, so pass float32 eigenvalues as float32.

    Args:
        eigenvalues: A list of finite numbers, each 0 or more, in any order. For n samples give all n, zeros included.
        weights: A mass of 0 or more for each eigenvalue. They are scaled to sum to 1, and are equal by default.

    Attributes:
        eigenvalues: The distinct values, ascending.
        weights: Their masses, which sum to 1.

    Raises:
        ValueError: If a value is not finite or is negative beyond round-off, or if the weights are negative, all 0 or
            not as many as the eigenvalues.
    """

    def __init__(self, eigenvalues: ArrayLike, weights: ArrayLike | None = None) -> None:
        values = finite_vector(eigenvalues, "eigenvalues")
        masses = np.ones(len(values)) if weights is None else finite_vector(weights, "weights")
        if len(masses) != len(values):
            raise ValueError(f"weights has {len(masses)} entries for {len(values)} eigenvalues")
        if (masses < 0).any() or not masses.any():
            raise ValueError("weights must be 0 or more, and not all 0")
        noise = eigenvalue_round_off(eigenvalues)
        if values.min() < -100 * noise:
            raise ValueError(f"eigenvalues of a Gram matrix can't be negative, got {values.min():.6g}")
        values[values <= max(noise, -2 * values.min())] = 0
        order = np.argsort(values)
        order = order[masses[order] > 0]
        values, masses = values[order], np.ldexp(masses[order], -np.frexp(masses.max())[1])  # So that sums are finite.
        starts = _distinct_starts(values)
        self.eigenvalues = values[(starts + np.append(starts[1:], len(values)) - 1) // 2]
        self.weights = np.add.reduceat(masses, starts) / masses.sum()
        self.eigenvalues.flags.writeable = self.weights.flags.writeable = False

    def __repr__(self) -> str:
        low, high = self.eigenvalues[[0, -1]]
        return f"<Empirical: {len(self.eigenvalues)} distinct eigenvalues from {low:.6g} to {high:.6g}>"


@dataclass(frozen=True)
class MarchenkoPastur:
    """The limit law of the Gram matrix of n independent samples with d₀ features, mean 0 and covariance Σ/d₀.

    Args:
        gamma: The ratio n / d₀, above 0. `limit_spectrum` takes it from 1e-8 to 1e8.
        covariance: The law of the eigenvalues of Σ, which is the identity by default. They should average 1, because
            the theory needs samples whose norms are near 1.

    Raises:
        ValueError: If gamma is not finite and above 0, or if the covariance is not an `Empirical` with an eigenvalue
            above 0.
    """

    gamma: float
    covariance: Empirical | None = None

    def __post_init__(self) -> None:
        if not 0 < real_number(self.gamma, "gamma of MarchenkoPastur") < math.inf:
            raise ValueError(f"gamma of MarchenkoPastur must be finite and above 0, got {self.gamma}")
        if not isinstance(self.covariance, Empirical | None):
            raise ValueError("covariance must be Empirical(eigenvalues of the covariance matrix), or None")
        if self.covariance is not None and not self.covariance.eigenvalues.any():
            raise ValueError("covariance must have an eigenvalue above 0")


def _distinct_starts(values: Floats) -> NDArray[np.intp]:
    """Where each distinct eigenvalue starts among ascending values, a scattered repeated one counting once."""
    noise = eigenvalue_round_off(values)  # In float64 whatever the dtype: close float32 values are rarely one value.
    steps = np.diff(values, prepend=-np.inf)
    starts = np.flatnonzero(steps > noise)
    counts = np.diff(starts, append=len(values))
    # Many small steps can add up to a long run, and one large eigenvalue makes every step look small.
    last = values[starts + counts - 1]
    spread_out = last - values[starts] > np.minimum(4 * noise, 1e-9 * last)
    return np.flatnonzero(steps > np.where(np.repeat(spread_out, counts), 0, noise))


def eigenvalue_round_off(eigenvalues: ArrayLike) -> float:
    """How far a symmetric eigensolver may put these eigenvalues from the true ones."""
    values = np.asarray(eigenvalues)
    unit = np.finfo(np.float32 if values.dtype == np.float32 else np.float64).eps
    return float((8 if values.dtype == np.float32 else 64) * unit * np.abs(values).max())
