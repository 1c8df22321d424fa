"""The equations of a `SignalChain` in plain NumPy. The compiled solver solves these, and is tested against them.

They are those of `limit.equations`, with 2 × 2 matrices for a neuron's features and signals. Layer k turns level k
into level k + 1. Beside α, which runs down, and g, which runs up, ε runs up and t = tr (M - z)⁻¹T runs down.
"""

from typing import NamedTuple

import numpy as np

from spectral_core.arrays import Complexes, Floats
from spectral_core.errors import ConvergenceError
from spectral_core.limit.signals.chain import SignalChain


class State(NamedTuple):
    """The unknowns. Only the true fixed point has Im noise ≤ 0, Im α ≤ 0 and Im t ≥ 0."""

    noise: complex  # u + z
    alpha: Complexes  # (level,)
    t: Complexes  # (layer + 1,), ending in 0.


def sweep(chain: SignalChain, z: complex, state: State, v: Floats, weights: Floats) -> tuple[State, complex, complex]:
    """The next state, m = tr (M - z)⁻¹ and V = tr log(M - z), with a quadrature rule for v ~ N(0, 1)."""
    x, masses = chain.base.eigenvalues, chain.base.weights
    u_plus_alpha_x = state.noise - z + state.alpha[0] * x
    m, g, potential = masses @ (1 / u_plus_alpha_x), masses @ (x / u_plus_alpha_x), masses @ np.log(u_plus_alpha_x)
    noise, potential = -chain.variance * m, potential + chain.variance * m**2 / 2
    alpha, t, from_below = chain.coefficients.astype(complex), np.zeros_like(state.t), 0j
    for k, gamma in enumerate(chain.gammas):
        share, n, slopes, signal_slope = chain.matrices(k, v)
        shares = np.outer(share, weights)
        phi = m * n + g * slopes + state.t[k + 1] * signal_slope
        a = np.diag([state.alpha[k + 1], chain.signals[k] + from_below])
        d = np.eye(2) + gamma * a @ phi
        p = np.linalg.solve(d, a)
        g, t[k] = np.einsum("jv,jvab,jvba->a", shares, phi, np.linalg.inv(d))
        traces = np.einsum("jv,jvab,ijvba->i", shares, p, [n, slopes, signal_slope, phi])
        noise, alpha[k], from_below = noise + traces[0], alpha[k] + traces[1], traces[2]
        # The determinant's argument can pass π, but that of each of these two factors can't.
        log_det = np.log(d[..., 0, 0]) + np.log(np.linalg.det(d) / d[..., 0, 0])
        potential += np.sum(shares * log_det) / gamma - traces[3]
    return State(noise, alpha, t), m, potential


def iterate(
    chain: SignalChain, z: complex, v: Floats, weights: Floats, most_sweeps: int = 10_000
) -> tuple[State, complex, complex]:
    """`sweep` at its fixed point, by damped iteration. It can't leave the half-planes, but is slow for small Im z."""
    state = State(0j, chain.coefficients.astype(complex), np.zeros(chain.depth + 1, complex))
    for _ in range(most_sweeps):
        new, m, potential = sweep(chain, z, state, v, weights)
        if np.allclose(np.hstack(new), np.hstack(state), rtol=1e-13, atol=0):
            return new, m, potential
        state = State((state.noise + new.noise) / 2, (state.alpha + new.alpha) / 2, (state.t + new.t) / 2)
    raise ConvergenceError(f"the damped iteration did not settle in {most_sweeps} sweeps")
