"""Say when inputs are too far from orthonormal for the limit laws to be trusted."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spectral_core.simulation import Orthonormality

# The laws drop terms that are quadratic in the inner products. With a typical inner product ε, those move the
# eigenvalues by about (ε·n^¼)². Gaussian inputs with n = 100 and γ₀ = 3 have ε·n^¼ = 0.55.
_LARGEST_SCALED_SPREAD = 0.8
# One sample this far from unit norm makes an outlier of its own.
_LARGEST_NORM_ERROR = 2.0


def assumption_warning(measured: "Orthonormality", n: int) -> str:
    """One line for the user, or "" if the inputs look fine."""
    limit = _LARGEST_SCALED_SPREAD * n**-0.25
    norm_spread = measured.total_norm_error / math.sqrt(n)
    spread = math.hypot(measured.inner_product_mean, measured.inner_product_std)
    # A Gaussian sample's squared norm has twice the variance of an inner product.
    if measured.norm_error > _LARGEST_NORM_ERROR or (spread <= limit < norm_spread / math.sqrt(2)):
        return (
            f"the inputs' squared norms are up to {measured.norm_error:.2g} away from the 1 that the theory assumes, "
            "so the limit may be off: scale them to unit norm, or use more features"
        )
    if spread > limit:
        return (
            f"the inputs are far from orthogonal (typical inner product {spread:.2g}, where the theory wants under "
            f"{limit:.2g} at this n), so the limit may be off: remove leading PCs, as in grid.remove_pcs=10, or use "
            "more features"
        )
    return ""
