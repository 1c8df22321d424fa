"""Gaussian matrices whose rows can be drawn in any order, and drawn again, so that weights need not be stored."""

from enum import IntEnum

import numpy as np
from numpy.typing import DTypeLike

from spectral_core.arrays import Matrix


class Draw(IntEnum):
    """Each layer has one random stream for each of these, so that no draw shifts another."""

    WEIGHTS = 0
    BIASES = 1
    COMPLEMENT = 2


class GaussianMatrix:
    """N(0, 1) entries that depend on the seed and `path` alone: not on the blocks, the threads or the dtype."""

    def __init__(self, seed: np.random.SeedSequence, path: tuple[int, ...], columns: int, dtype: DTypeLike) -> None:
        # Not seed.spawn(), which would change the caller's seed.
        child = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *path), pool_size=seed.pool_size)
        self._key = child.generate_state(3, np.uint64).astype(np.uint64)
        self._columns, self._dtype = columns, dtype

    def draw(self, rows: slice, into: Matrix | None = None) -> Matrix:
        """Draw these rows, into a new array unless one is given."""
        from spectral_core.simulation.ziggurat import fill  # It needs Numba, which PyTorch's back ends do without.

        out = np.empty((rows.stop - rows.start, self._columns), self._dtype) if into is None else into
        fill(out, self._key, rows.start)
        return out
