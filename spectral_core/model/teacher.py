"""Synthetic labels."""

import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from spectral_core.arrays import Floats, real_number
from spectral_core.model.activations import Activation


def teacher_direction(rng: np.random.Generator, d0: int) -> Floats:
    """Of norm √d₀, so that vᵀx has variance 1."""
    v = rng.standard_normal(d0)
    return np.asarray(v * (np.sqrt(d0) / np.linalg.norm(v)))


class Teacher:
    """Labels y = σ(vᵀx) + ε, for a random direction v of norm √d₀ and Gaussian noise ε.

    Args:
        activation: a name or an `Activation`, centred and scaled to variance 1. "linear" is the identity.
        noise: the variance of ε.
    """

    def __init__(self, activation: str | Activation = "linear", noise: float = 0.0) -> None:
        if not isinstance(activation, str | Activation):
            raise ValueError(f"a teacher's activation is a name or an Activation(f, derivative), got {activation!r}")
        activation = "identity" if activation == "linear" else activation
        self.activation = Activation.named(activation) if isinstance(activation, str) else activation
        self.noise = real_number(noise, "noise")
        if not 0 <= self.noise < math.inf:
            raise ValueError(f"noise is a variance, so it must be finite and 0 or more; got {noise}")

    @property
    def linear_share(self) -> float:
        """The variance that a linear function of x can explain."""
        return self.activation.b**2

    @property
    def unexplained(self) -> float:
        """The rest of the labels' variance, which no kernel learns while n is proportional to d₀."""
        return self.activation.nonlinearity + self.noise

    def labels(self, x: ArrayLike, seed: int | np.random.SeedSequence | np.random.Generator = 0) -> Floats:
        """One for each row of x. The seed decides v and the noise. More rows leave the earlier labels as they are."""
        if isinstance(seed, Integral):  # Samples drawn from the same seed would otherwise have v as their first row.
            seed = np.random.SeedSequence(int(seed), spawn_key=tuple(b"teacher"))
        samples, rng = np.asarray(x, dtype=np.float64), np.random.default_rng(seed)
        if samples.ndim != 2 or not np.isfinite(samples).all():
            raise ValueError(f"x must be a finite matrix of n samples by d0 features, not of shape {samples.shape}")
        y: Floats = samples @ teacher_direction(rng, samples.shape[1])
        self.activation.apply(y)
        return y + math.sqrt(self.noise) * rng.standard_normal(len(y))

    def __repr__(self) -> str:
        return f"Teacher({self.activation.name!r}, noise={self.noise:g})"
