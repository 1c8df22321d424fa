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

_STRIP_ENTRIES = 2**14  # Temporaries of this many entries stay in the cache.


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

    def __init__(self, matrix: Matrix, symmetric: bool = True) -> None:
        rows, n = _row_means(matrix), len(matrix)
        columns = rows if symmetric else _row_means(matrix.T)
        self.overlap = float(rows.sum(dtype=float)) / n
        self.spread = float(matrix.trace(dtype=float)) / n - self.overlap
        size = float(np.hypot.reduce(rows)) / n**0.5 or 1.0
        self._left = np.array([rows, 1 + (rows - self.overlap) / size * (self.overlap / size)]).T
        self._right = np.array([np.ones_like(rows), columns - self.overlap])
        self._matrix = matrix

    def rest(self, rows: slice) -> Matrix:
        """These rows of M - M̄."""
        common: Matrix = self._left[rows] @ self._right
        np.subtract(self._matrix[rows], common, out=common)
        return common


def _row_means(matrix: Matrix) -> Matrix:
    """Off the diagonal."""
    means: Matrix = (matrix @ np.ones(len(matrix), matrix.dtype) - matrix.diagonal()) / max(len(matrix) - 1, 1)
    return means


class Measurement:
    """Takes the layers from L down to 1. With k outputs, each n × n block of T is split by itself."""

    def __init__(self, n: int, outputs: int, dtype: np.dtype[np.floating]) -> None:
        # Block (j, i) is the transpose of block (i, j).
        self._remainder = {(i, j): np.zeros((n, n), dtype) for i in range(outputs) for j in range(i + 1)}
        self._outputs = outputs
        self._layers: list[list[tuple[float, float, float]]] = []

    def add_layer(self, t: Matrix, h: Matrix) -> None:
        """`t` is T, as k × n × k × n."""
        inputs, step = _CommonPart(h), max(1, _STRIP_ENTRIES // len(h))
        self._layers.append([])
        for (i, j), remainder in self._remainder.items():
            signals = _CommonPart(t[i, :, j], symmetric=i == j)
            for start in range(0, len(h), step):
                rows = slice(start, start + step)
                product = signals.rest(rows)
                product *= inputs.rest(rows)
                remainder[rows] += product
            if i == j:
                self._layers[-1].append((signals.overlap, signals.spread, inputs.overlap))

    def finish(self, grams: Sequence[Gram], ntk: Matrix) -> Measured:
        """`grams` are G₀, …, G_L."""
        diagonal = np.concatenate([self._remainder[i, i].diagonal() for i in range(self._outputs)], dtype=float)
        # E's entries may be too large to square.
        shift, unit, squares = float(diagonal.mean()), float(np.abs(diagonal).max()) or 1.0, 0.0
        for (i, j), remainder in self._remainder.items():
            remainder /= unit
            # The means of rows and columns have low rank, so they are no part of the noise.
            rows, columns = _row_means(remainder), _row_means(remainder.T)
            own_diagonal = remainder.diagonal() - (i == j) * shift / unit
            remainder -= rows[:, None]
            remainder -= columns - columns.mean()
            np.fill_diagonal(remainder, own_diagonal)
            squares += (1 if i == j else 2) * float(np.vecdot(remainder, remainder).sum(dtype=float))
        overlaps, spreads, input_overlaps = np.mean(self._layers[::-1], axis=1).T
        features = np.array([_spread(gram) for gram in grams[1:]])
        deviation = unit * (squares / len(diagonal)) ** 0.5
        # A linear network has no remainder, and its round-off would smear the law's atoms.
        round_off = 8 * len(ntk) ** 0.5 * float(np.finfo(ntk.dtype).eps * ntk.diagonal().max())
        return Measured(overlaps, spreads, input_overlaps, features, shift, 0.0 if deviation < round_off else deviation)


def _spread(gram: Gram) -> float:
    n, sums = gram.order, (gram.data @ np.ones(gram.order, gram.data.dtype)).astype(float)
    total = sums @ sums if gram.factored else sums.sum()
    return float(gram.diagonal().sum(dtype=float) - total / n) / max(n - 1, 1)
