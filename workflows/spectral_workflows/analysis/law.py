"""A limit law as the store keeps it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False)
class StoredLaw:
    """A table of the law at the points `x`. Between them, `pdf` and `cdf` interpolate linearly."""

    x: NDArray[np.float64]
    density: NDArray[np.float64]
    cumulative: NDArray[np.float64]
    support: list[tuple[float, float]]
    atoms: list[tuple[float, float]]

    def pdf(self, x: ArrayLike) -> NDArray[np.float64]:
        """The density of the continuous part."""
        points = np.asarray(x, dtype=np.float64)
        if not len(self.x):
            return np.zeros_like(points)
        return np.asarray(np.interp(points, self.x, self.density, left=0.0, right=0.0))

    def cdf(self, x: ArrayLike) -> NDArray[np.float64]:
        """The distribution function, with a jump at each atom."""
        points = np.asarray(x, dtype=np.float64)
        if not len(self.x):
            return self._atomic_cdf(points)
        continuous = self.cumulative - self._atomic_cdf(self.x)
        return np.asarray(np.interp(points, self.x, continuous, left=0.0) + self._atomic_cdf(points))

    def _atomic_cdf(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        locations, masses = np.reshape(sorted(self.atoms), (-1, 2)).T
        return np.asarray(np.concatenate([[0.0], np.cumsum(masses)])[np.searchsorted(locations, points, "right")])
