"""Ridge regression statistics from the limit law, with no network drawn."""

import numpy as np
from numpy.typing import ArrayLike

from spectral_core.arrays import Floats
from spectral_core.errors import ConvergenceError
from spectral_core.gram import Gram
from spectral_core.limit import solver
from spectral_core.limit.law import LimitLaw
from spectral_core.limit.survey import NO_MASS
from spectral_core.predictions.ridge import RidgeStatistics, check_ridges, label_weights


def predict_ridge(law: LimitLaw, x: ArrayLike, labels: ArrayLike, ridges: ArrayLike) -> RidgeStatistics:
    """The statistics of a kernel with limit `law` on the samples `x` (n × d₀). The labels are centred first.

    At z = -κ, yᵀ(K + κ)⁻¹y = Σ_i (v_iᵀy)² / (u + α₀λ_i) over the eigenpairs of the input's Gram matrix. The labels
    must not depend on the network's weights.
    """
    if not np.isfinite(np.asarray(x, dtype=np.float64)).all():
        raise ValueError("x must be finite")
    values, vectors = Gram.of_samples(x).eigenpairs()
    return predict_from_spectrum(law, values, label_weights(vectors, labels), ridges)


def predict_from_spectrum(
    law: LimitLaw, input_eigenvalues: Floats, weights: Floats, ridges: ArrayLike
) -> RidgeStatistics:
    kappa, n, unit = check_ridges(ridges), len(weights), law.chain.unit
    at = solver.on_axis(law.chain, (-kappa - law.shift) / unit)
    if np.isnan(at.m).any():
        raise ConvergenceError(f"the solver did not converge at the ridge {kappa[np.isnan(at.m)][0]}")
    indefinite = at.in_bulk | (at.cdf > NO_MASS)
    if indefinite.any():
        raise ValueError(f"the kernel plus the ridge {kappa[indefinite].max()} is not positive definite")
    spectrum = np.maximum(input_eigenvalues, 0)[:, None]
    resolvent = 1 / (unit * (at.u + at.alpha * spectrum).real)
    squared = -(at.u_slope + at.alpha_slope * spectrum).real * resolvent**2
    trace, log_determinant = at.m.real / unit, n * (at.potential.real + np.log(unit))
    # An uncentred CK's term ρ11ᵀ, by the determinant lemma, with 1 spread evenly over the eigenvectors.
    lift = 1 + n * law.overlap * trace
    trace = trace - law.overlap * (at.m_slope.real / unit / unit) / lift
    return RidgeStatistics.from_resolvent(
        n, kappa, trace, log_determinant + np.log(lift), weights @ resolvent, weights @ squared
    )
