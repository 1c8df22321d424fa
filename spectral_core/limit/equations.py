"""The equations of the limit law in plain NumPy. The compiled solver solves these, and is tested against them.

They are Fan and Wang's recursion (11)-(15), unrolled into a chain in which α runs down the layers and g runs up. A
layer's neurons come in types, with shares π, slopes β and noises ν. A layer with a skip also keeps a share of the ψ
below it, and hands a κ down. Without skips Π is φ, and Λ is α.

The unknowns form a `state` of shape (2·depth + 3, point):

    row 0               u + z, which is Σ π ν p over all layers, less v·m for a semicircle of variance v
    row 1 + k           α_k - c_k, which is Σ π β p of layer k
    row depth + 2 + k   κ_k, which is 0 unless layer k has a skip

Here k runs from 0 to the depth, where α - c and κ are 0.
"""

import numpy as np
from numpy.typing import NDArray

from spectral_core.arrays import Complexes
from spectral_core.errors import ConvergenceError
from spectral_core.limit.chain import Chain


def sweep(chain: Chain, z: Complexes, state: Complexes) -> tuple[Complexes, Complexes, Complexes]:
    """The next state, m = tr (M - z)⁻¹ and V = tr log(M - z). The last two hold once the state is a fixed point."""
    x, weights, c = chain.base.eigenvalues[:, None], chain.base.weights, chain.coefficients
    u_plus_alpha_x = (c[0] * x - z) + state[0] + state[1] * x  # c₀x - z cancels near an atom, so it comes first.
    m, g, potential = weights @ (1 / u_plus_alpha_x), weights @ (x / u_plus_alpha_x), weights @ np.log(u_plus_alpha_x)
    new, psi = np.zeros_like(state), np.zeros_like(m)
    new[0], potential = -chain.variance * m, potential + chain.variance * m**2 / 2
    for k, (gamma, skip) in enumerate(zip(chain.gammas, chain.skips, strict=False)):
        share, beta, nu = chain.layer_types(k).T
        alpha, phi = c[k + 1] + state[k + 2], np.outer(nu, m) + np.outer(beta, g)
        pi, lam = skip * psi + phi, alpha + state[chain.depth + 3 + k]
        p, g, psi = _over_d(lam, pi, gamma), share @ _over_d(pi, lam, gamma), share @ _over_d(pi, alpha, gamma)
        new[0] += (share * nu) @ p
        new[1 + k] = (share * beta) @ p
        new[chain.depth + 2 + k] = skip * share @ _over_d(lam, phi, gamma)
        potential += share @ (np.log(1 + gamma * alpha * pi) / gamma - p * phi)
    return new, m, potential


def _over_d(a: Complexes, b: Complexes, gamma: float) -> Complexes:
    """a / (1 + γab), written so that nothing cancels in its imaginary part."""
    return np.asarray((a + gamma * abs(a) ** 2 * b.conj()) / abs(1 + gamma * a * b) ** 2)


def in_half_planes(state: Complexes, m: Complexes) -> NDArray[np.bool_]:
    """For Im z > 0, only the true fixed point has these signs. Any tolerance would let wrong ones through."""
    return np.asarray((state.imag <= 0).all(axis=0) & (m.imag > 0))


def iterate(chain: Chain, z: Complexes, most_sweeps: int = 100_000) -> tuple[Complexes, Complexes, Complexes]:
    """`sweep` at its fixed point, by damped iteration. It can't leave the half-planes, but is slow for small Im z."""
    state = np.zeros((2 * chain.depth + 3, len(z)), z.dtype)
    for _ in range(most_sweeps):
        new, m, potential = sweep(chain, z, state)
        if (abs(new - state) <= 1e-14 * abs(new)).all() and in_half_planes(new, m).all():
            return new, m, potential
        state = (state + new) / 2
    raise ConvergenceError(f"the damped iteration did not settle in {most_sweeps} sweeps")
