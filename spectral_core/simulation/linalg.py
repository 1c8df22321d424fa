"""Eigenvalues and square roots of symmetric matrices, each held in its upper triangle with zeros below."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from spectral_core.arrays import Matrix
from spectral_core.simulation.blas import multiply_by_triangle, product, routine

# An eigenvalue of a matrix of cosines is round-off if below this times √λ_max, which bounds the length of a row.
# In float32, null spaces were seen at up to 3e-7 √λ_max. A share of λ_max itself would cut the bulk under a spike.
_RANK_TOLERANCE = {"float64": 1e-12, "float32": 2e-6}
# In float32 the eigensolver's own error grows with the order, to 2e-5 of λ_max at 5000.
_LARGEST_IN_FLOAT32 = 4000


def _lapack(name: str, like: Matrix) -> Any:
    return scipy.linalg.get_lapack_funcs(name, dtype=like.dtype)


def mirrored(upper: Matrix) -> Matrix:
    """The whole symmetric matrix, as a new array."""
    whole: Matrix = upper + upper.T
    np.fill_diagonal(whole, upper.diagonal())
    return whole


def eigenvalues(upper: Matrix) -> NDArray[np.float64]:
    """The ascending eigenvalues of a positive semidefinite matrix, with its null space at exactly zero."""
    # SciPy's eigvalsh holds the GIL, and NumPy's always works in float64.
    order = len(upper)
    matrix = upper.astype(np.float64 if order > _LARGEST_IN_FLOAT32 else upper.dtype, order="C")
    # Room for LAPACK's blocks of 32 columns.
    values, work = np.empty(order, matrix.dtype), np.empty(34 * order, matrix.dtype)
    size, work_size, spare, spare_size, failed = (np.array(x, np.intc) for x in (order, len(work), 0, 1, 0))
    arguments = size, matrix, size, values, work, work_size, spare, spare_size, failed
    name = "ssyevd" if matrix.dtype == np.float32 else "dsyevd"
    routine("lapack", name, 2 + len(arguments))(b"N", b"L", *(array.ctypes.data for array in arguments))
    if failed:
        raise np.linalg.LinAlgError(f"LAPACK's {name} failed with status {failed}")
    # Round-off scatters a null space to both sides of zero, so the most negative value measures it.
    return np.where(values < -4 * values[0], 0.0, values).astype(np.float64)


def top_eigenpairs(upper: Matrix, count: int) -> tuple[Matrix, Matrix]:
    """The `count` largest eigenvalues, descending, and their eigenvectors as columns."""
    order = len(upper)
    values, vectors = scipy.linalg.eigh(upper.T, subset_by_index=(order - count, order - 1), check_finite=False)
    if len(values) < count:
        # The subset driver can come back short when eigenvalues tie.
        values, vectors = scipy.linalg.eigh(upper.T, driver="evd", check_finite=False)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


@dataclass(frozen=True)
class TriangularRoot:
    """The Cholesky factor R of a regular Gram matrix G = RᵀR."""

    factor: Matrix

    def multiply(self, a: Matrix) -> Matrix:
        """a·R. Overwrites a."""
        return multiply_by_triangle(a, self.factor)

    def solve(self, a: Matrix, *, transpose: bool = False) -> Matrix:
        """R⁻¹a, or R⁻ᵀa. Overwrites a."""
        solve = scipy.linalg.get_blas_funcs("trsm", dtype=a.dtype)
        result: Matrix = solve(1.0, self.factor.T, a.T, side=1, lower=True, trans_a=transpose, overwrite_b=True).T
        return result


@dataclass(frozen=True)
class SingularRoot:
    """A square root R of a singular Gram matrix G = XᵀX = RᵀR, and an inverse that makes X·R⁻¹ a partial isometry."""

    factor: Matrix
    inverse: Matrix

    def multiply(self, a: Matrix) -> Matrix:
        """a·R. Overwrites a."""
        return product(a.copy(), self.factor, out=a)

    def solve(self, a: Matrix, *, transpose: bool = False) -> Matrix:
        """R⁻¹a, or R⁻ᵀa."""
        return product(self.inverse, a, transpose=transpose)


Root = TriangularRoot | SingularRoot


def square_root(upper: Matrix) -> Root:
    """A square root of a Gram matrix that varies continuously with it.

    Pivoted Cholesky would be cheaper for a singular matrix, but its pivots tie, and round-off would then decide which
    network a seed gives.
    """
    tolerance = _RANK_TOLERANCE[upper.dtype.name]
    # Rank is judged on unit vectors, so that a short sample is not mistaken for round-off.
    norms = np.sqrt(upper.diagonal())
    inverse_norms = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    cosines = upper * inverse_norms * inverse_norms[:, None]

    lower, failed = _lapack("potrf", cosines)(cosines.T, lower=True)
    if not failed:
        sizes = np.abs(cosines)
        one_norm = (sizes.sum(axis=0) + sizes.sum(axis=1)).max() - 1
        # Given a norm of 1, this estimates 1 / ‖G⁻¹‖₁, a lower bound on the least eigenvalue.
        if _lapack("pocon", lower)(lower, 1.0, uplo="L")[0] > tolerance * one_norm**0.5:
            return TriangularRoot(lower.T * norms)

    values, vectors = np.linalg.eigh(cosines.T.astype(np.float64))
    kept = values > tolerance * values[-1] ** 0.5
    if kept.all() and not failed:
        return TriangularRoot(lower.T * norms)
    vectors, roots = vectors[:, kept], np.sqrt(values[kept])
    factor = (vectors * roots) @ vectors.T * norms
    inverse = inverse_norms[:, None] * (vectors / roots) @ vectors.T
    return SingularRoot(factor.astype(upper.dtype), inverse.astype(upper.dtype))
