"""Measure the coefficients of one finite NTK, layer by layer during its backward pass.

A layer adds T ⊙ H, with T = SᵀS and H = weight_gain·G + bias_gain. Each factor has a common part, T̄ or H̄, of low
rank, whose entries average p or e. Then

    T ⊙ H = T̄ ⊙ H + T ⊙ H̄ - T̄ ⊙ H̄ + (T - T̄) ⊙ (H - H̄).

The first term has nearly the spectrum of p·H, the second that of e·T, and the third has low rank. The last ones add up
to the remainder E: a multiple of the identity, plus entries that act as independent noise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spectral_core.arrays import Floats, Matrix
from spectral_core.gram import Gram

_STRIP_ROWS = 32  # Temporaries of this many rows stay in the cache.


class Measured(NamedTuple):
    """A matrix's overlap is its mean off the diagonal, and its spread is the mean of its diagonal less that."""

    signal_overlaps: Floats  # p, of T₁, …, T_L
    signal_spreads: Floats
    input_overlaps: Floats  # e, of H₁, …, H_L
    feature_spreads: Floats  # Of G₁, …, G_L
    shift: float  # The mean of E's diagonal.
    deviation: float  # The root mean square of the noise's eigenvalues.


class _CommonPart:
    """M̄_αβ = r_α c_β / p, where r and c are the means of M's rows and columns off the diagonal, and p is theirs.

    Under an even activation or many layers, p is lost in the scatter of r. So M̄ is written p + δr + δc + δr·δc / p,
    with p / mean(r²) for 1 / p, which fades that term out there.
    """

    def __init__(self, matrix: Matrix) -> None:
        rows, columns = (_off_diagonal_means(matrix, axis) for axis in (1, 0))
        self.overlap = float(rows.mean())
        self.spread = float(matrix.diagonal().mean(dtype=float)) - self.overlap
        size = float(np.hypot.reduce(rows)) / len(rows) ** 0.5 or 1.0
        self._left = np.stack([rows, 1 + (rows - self.overlap) / size * (self.overlap / size)], axis=1)
        self._right = np.stack([np.ones(len(rows)), columns - self.overlap])
        self._matrix = matrix

    def rest(self, rows: slice) -> Floats:
        """These rows of M - M̄."""
        common: Floats = self._left[rows] @ self._right
        return np.subtract(self._matrix[rows], common, out=common)


def _off_diagonal_means(matrix: Matrix, axis: int) -> Floats:
    means: Floats = (matrix.sum(axis, dtype=float) - matrix.diagonal()) / max(len(matrix) - 1, 1)
    return means


class Measurement:
    """Takes the layers from L down to 1. With k outputs, each n × n block of T is split by itself."""

    def __init__(self, n: int, outputs: int, dtype: np.dtype[np.floating]) -> None:
        # Block (j, i) is the transpose of block (i, j).
        self._remainder = {(i, j): np.zeros((n, n), dtype) for i in range(outputs) for j in range(i + 1)}
        self._outputs = outputs
        self._layers: list[tuple[float, float, float]] = []

    def add_layer(self, t: Matrix, h: Matrix) -> None:
        """`t` is T, as k × n × k × n."""
        inputs, own = _CommonPart(h), []
        for (i, j), remainder in self._remainder.items():
            signals = _CommonPart(t[i, :, j])
            for rows in _strips(len(h)):
                remainder[rows] += signals.rest(rows) * inputs.rest(rows)
            if i == j:
                own.append((signals.overlap, signals.spread, inputs.overlap))
        self._layers.append(tuple(np.mean(own, axis=0)))

    def finish(self, grams: Sequence[Gram]) -> Measured:
        """`grams` are G₀, …, G_L. Row and column means have low rank, so they are no part of the noise."""
        own = [self._remainder[i, i].diagonal() for i in range(self._outputs)]
        # E's diagonal may be too large to square.
        shift, unit, squares = float(np.mean(own, dtype=float)), float(np.abs(own).max()) or 1.0, 0.0
        for (i, j), remainder in self._remainder.items():
            remainder /= unit
            row_means, column_means = (_off_diagonal_means(remainder, axis) for axis in (1, 0))
            diagonal = remainder.diagonal() - (i == j) * shift / unit
            remainder -= row_means[:, None]
            remainder -= column_means - column_means.mean()
            np.fill_diagonal(remainder, diagonal)
            squares += (1 if i == j else 2) * float(np.einsum("ab,ab->", remainder, remainder, dtype=float))
        overlaps, spreads, input_overlaps = np.array(self._layers[::-1]).T
        features, deviation = np.array([_spread(gram) for gram in grams[1:]]), unit * (squares / np.size(own)) ** 0.5
        return Measured(overlaps, spreads, input_overlaps, features, shift, deviation)


def _spread(gram: Gram) -> float:
    n, sums = gram.order, gram.data.sum(axis=1, dtype=float)
    total = sums @ sums if gram.factored else sums.sum()
    return float(gram.diagonal().sum(dtype=float) - total / n) / max(n - 1, 1)


def _strips(rows: int) -> list[slice]:
    return [slice(start, start + _STRIP_ROWS) for start in range(0, rows, _STRIP_ROWS)]
