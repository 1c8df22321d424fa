"""Moments from the chain's equations, expanded in ε = 1/z.

With m̃ = -m = Σ_k M_k εᵏ⁺¹ and likewise g̃ and φ̃, the equations read m̃ = ∫ ε / (1 - ε(U + α₀λ)) dμ₀ and
D = 1 - γαφ̃. Every term is positive for a positive kernel, so nothing cancels.
"""

import numpy as np

from spectral_core.arrays import Floats
from spectral_core.limit.chain import Chain


def moment(chain: Chain, order: int, offset: float) -> float:
    """E(M + offset)^order, in the chain's units."""
    base, depth, length = chain.base, chain.depth, order + 2
    alpha = np.zeros((depth + 1, length))
    alpha[:, 0] = chain.coefficients
    noise = np.zeros(length)
    resolvent = np.zeros((len(base.weights), length))
    resolvent[:, 1] = 1
    phi, p, g = np.zeros((3, len(chain.types), length))
    m = np.zeros(length)
    m[1] = 1
    rows = [slice(*chain.first_type[layer : layer + 2]) for layer in range(depth)]
    share, beta, nu = chain.types.T
    below = base.weights @ base.eigenvalues
    noise[0] = offset

    def product(a: Floats, b: Floats, k: int) -> Floats:
        return np.asarray((a[..., : k + 1] * b[..., k::-1]).sum(axis=-1))

    # α and U at order k need φ̃ up to order k; φ̃ at order k + 1 needs them up to order k.
    for k in range(order):
        for layer, j in enumerate(rows if k else []):
            phi[j, k] = nu[j] * m[k] + beta[j] * below
            g[j, k] = phi[j, k] + chain.gammas[layer] * _triple(alpha[layer + 1], phi[j], g[j], k)
            below = share[j] @ g[j, k]
        for layer, j in reversed(list(enumerate(rows))):
            p[j, k] = alpha[layer + 1, k] + chain.gammas[layer] * _triple(alpha[layer + 1], phi[j], p[j], k)
            alpha[layer, k] += share[j] @ (beta[j] * p[j, k])
            noise[k] += share[j] @ (nu[j] * p[j, k])
        resolvent[:, k + 2] = product(noise + np.outer(base.eigenvalues, alpha[0]), resolvent, k + 1)
        m[k + 2] = base.weights @ resolvent[:, k + 2]
        below = (base.weights * base.eigenvalues) @ resolvent[:, k + 1]
    return float(m[order + 1])


def _triple(alpha: Floats, phi: Floats, series: Floats, k: int) -> Floats:
    """The coefficient of εᵏ in α·φ̃·series, for each type."""
    lag = np.subtract.outer(k - np.arange(k + 1), np.arange(k + 1))
    return np.asarray(((phi[:, : k + 1] @ np.where(lag >= 0, alpha[lag], 0)) * series[:, : k + 1]).sum(axis=1))
