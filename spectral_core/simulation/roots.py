"""Square roots R of a Gram matrix G = XᵀX = RᵀR, which stand in for X in a wide layer."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from spectral_core.arrays import Matrix

# An eigenvalue of a matrix of cosines is round-off if below this times √λ_max, which bounds the length of a row.
# In float32, null spaces were seen at up to 3e-7 √λ_max. A share of λ_max itself would cut the bulk under a spike.
_RANK_TOLERANCE = {"float64": 1e-12, "float32": 2e-6}
_STRIP_COLUMNS = 256


@dataclass(frozen=True)
class TriangularRoot:
    """The Cholesky factor of a regular Gram matrix."""

    factor: Matrix

    def multiply(self, a: Matrix, out: Matrix | None = None) -> Matrix:
        """a·R, by strips that skip R's zeros. SciPy's triangular product would hold the GIL."""
        out = np.empty_like(a) if out is None else out
        for start in range(0, len(self.factor), _STRIP_COLUMNS):
            stop = start + _STRIP_COLUMNS
            np.matmul(a[:, :stop], self.factor[:stop, start:stop], out=out[:, start:stop])
        return out

    def solve(self, a: Matrix, *, transpose: bool = False) -> Matrix:
        """R⁻¹a, or R⁻ᵀa. Overwrites a."""
        solve = scipy.linalg.get_blas_funcs("trsm", dtype=a.dtype)
        result: Matrix = solve(1.0, self.factor.T, a.T, side=1, lower=True, trans_a=transpose, overwrite_b=True).T
        return result


@dataclass(frozen=True)
class SingularRoot:
    """A square root of a singular Gram matrix, and an inverse that makes X·R⁻¹ a partial isometry."""

    factor: Matrix
    inverse: Matrix

    def multiply(self, a: Matrix, out: Matrix | None = None) -> Matrix:
        """a·R."""
        product: Matrix = np.matmul(a, self.factor, out=out)
        return product

    def solve(self, a: Matrix, *, transpose: bool = False) -> Matrix:
        """R⁻¹a, or R⁻ᵀa."""
        return (self.inverse.T if transpose else self.inverse) @ a


Root = TriangularRoot | SingularRoot


def square_root(gram: Matrix) -> Root:
    """A square root that varies continuously with the matrix.

    Pivoted Cholesky would be cheaper for a singular matrix, but its pivots tie, and round-off would then decide which
    network a seed gives.
    """
    tolerance = _RANK_TOLERANCE[gram.dtype.name]
    # Rank is judged on unit vectors, so that a short sample is not mistaken for round-off.
    norms = np.sqrt(gram.diagonal())
    inverse_norms = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    cosines = gram * inverse_norms * inverse_norms[:, None]

    cholesky, condition = scipy.linalg.get_lapack_funcs(("potrf", "pocon"), dtype=gram.dtype)
    lower, failed = cholesky(cosines.T, lower=True)
    # Given a norm of 1, `condition` estimates 1 / ‖G⁻¹‖₁, a lower bound on the least eigenvalue.
    if not failed and condition(lower, 1.0, uplo="L")[0] > tolerance * np.linalg.norm(cosines, 1) ** 0.5:
        return TriangularRoot(lower.T * norms)

    values, vectors = np.linalg.eigh(cosines.T.astype(np.float64))
    kept = values > tolerance * values[-1] ** 0.5
    if kept.all() and not failed:
        return TriangularRoot(lower.T * norms)
    vectors, roots = vectors[:, kept], np.sqrt(values[kept])
    factor = (vectors * roots) @ vectors.T * norms
    inverse = inverse_norms[:, None] * (vectors / roots) @ vectors.T
    return SingularRoot(factor.astype(gram.dtype), inverse.astype(gram.dtype))
