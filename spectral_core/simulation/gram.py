"""A kernel matrix, held in whichever form is smaller."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_core.arrays import Matrix
from spectral_core.errors import PrecisionError
from spectral_core.simulation import blas, linalg

# Rows of a kernel that are scanned at once.
_STRIP_ROWS = 256


@dataclass(frozen=True)
class Gram:
    """G = XᵀX (n × n). `data` is X (d × n, with d < n) if `factored`, else the upper triangle of G."""

    data: Matrix
    factored: bool

    @classmethod
    def of_features(cls, x: Matrix) -> "Gram":
        return cls(x, factored=True) if len(x) < x.shape[1] else cls(blas.gram(x), factored=False)

    @property
    def order(self) -> int:
        return int(self.data.shape[1])

    def upper(self) -> Matrix:
        """The upper triangle of G, not to be changed."""
        return blas.gram(self.data) if self.factored else self.data

    def diagonal(self) -> Matrix:
        diagonal: Matrix = np.einsum("ia,ia->a", self.data, self.data) if self.factored else self.data.diagonal()
        return diagonal

    def off_diagonal(self) -> Iterator[Matrix]:
        """The entries above the diagonal, some rows at a time."""
        for start in range(0, self.order - 1, _STRIP_ROWS):
            rows = slice(start, start + _STRIP_ROWS)
            if self.factored:
                strip = blas.product(self.data[:, rows], self.data[:, start:], transpose=True)
            else:
                strip = self.data[rows, start:]
            yield strip[~np.tri(*strip.shape, dtype=np.bool_)]

    def eigenvalues(self) -> NDArray[np.float64]:
        """Ascending. XXᵀ has the same ones, less the zeros."""
        values = linalg.eigenvalues(blas.gram(self.data, of_rows=True) if self.factored else self.data)
        return np.concatenate([np.zeros(self.order - len(values)), values])

    def top_eigenpairs(self, count: int) -> tuple[Matrix, Matrix]:
        if self.factored and count <= len(self.data):
            values, vectors = linalg.top_eigenpairs(blas.gram(self.data, of_rows=True), count)
            # Going from XXᵀ's vectors to G's divides by √λ, which loses accuracy for a small λ.
            if values[-1] > 1e-3 * values[0]:
                return values, blas.product(self.data, vectors, transpose=True) / np.sqrt(values)
        return linalg.top_eigenpairs(self.upper(), count)


def check_range(diagonal: Matrix, name: str) -> None:
    """Refuse a kernel that its dtype can't hold. The diagonal bounds its entries, and the trace its eigenvalues."""
    limits, largest = np.finfo(diagonal.dtype), float(diagonal.max())
    if not largest * len(diagonal) < float(limits.max):
        problem = "overflows" if largest > 0 else "is not finite in"
    elif 0 < largest < limits.tiny / limits.eps:
        problem = "underflows"
    else:
        return
    advice = "use dtype=float64" if diagonal.dtype == np.float32 else "use fewer layers, or scales nearer to 1"
    raise PrecisionError(f"{name} {problem} {diagonal.dtype}: {advice}")
