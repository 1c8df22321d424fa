"""What a converged lane says beyond m: the potential V of `equations.sweep`, and the resolvent's u and α₀."""

import math
from typing import Any

from spectral_core.arrays import Complexes, Floats
from spectral_core.limit import workspace as at
from spectral_core.limit.base_sums import denominator, is_far
from spectral_core.limit.jit import inlined, inner
from spectral_core.limit.residual import in_run
from spectral_core.limit.workspace import inverse, kappa_row, norm2, read, size, times

# The solver's outputs for a point.
M, M_SLOPE, POTENTIAL, ONE_PLUS_ZM, NOISE, U_SLOPE, ALPHA, ALPHA_SLOPE, RADIUS, RESIDUAL = range(10)
OUTPUTS = 10


@inlined
def log1p(w: complex) -> complex:
    twice_real = math.log(norm2(1 + w)) if size(w) > 0.5 else math.log1p(2 * w.real + norm2(w))
    return complex(0.5 * twice_real, math.atan2(w.imag, 1 + w.real))


@inlined
def _add(total: complex, lost: complex, term: complex) -> tuple[complex, complex]:
    """Kahan's sum. A plain one drifts over many equal terms, which the cdf would take for mass."""
    term += lost
    return total + term, term - ((total + term) - total)


@inlined
def _rate(a: complex, a_slope: complex, b: complex, b_slope: complex) -> float:
    """How fast 1 + ab changes, relative to itself."""
    return float(size(a * b_slope + a_slope * b) / size(1 + a * b))


@inner
def describe(layers: Any, base: Any, level: int, work: Floats, lane: int, out: Complexes) -> None:
    """Fill every output but M. The radius is the distance over which no denominator changes by more than itself.

    V is written so that it is stationary in the state, whose error then enters only squared.
    """
    gammas, c, types, first_type, _, variance, _ = layers
    atoms, boxes, links = base
    shared = len(work) - 1
    z, m, m_slope = read(work, shared, at.Z, lane), read(work, shared, at.M, lane), read(work, shared, at.M_SLOPE, lane)
    noise, signal = read(work, 0, at.X, lane), read(work, 1, at.X, lane)
    u_slope, signal_slope = read(work, 0, at.TANGENT, lane) - 1, read(work, 1, at.TANGENT, lane)

    potential, lost, g_base, rate, box = -(noise + times(variance / 2, m)) * m, 0j, 0j, 0.0, 0
    while box < len(links):
        if not is_far(boxes, box, noise - z, c[0] + signal):
            box += 1
            continue
        for i in range(links[box, 0], links[box, 1]):
            d = denominator(atoms, i, z, noise, signal)
            logarithm = complex(0.5 * math.log(norm2(d)), -math.atan2(abs(d.imag), d.real))
            potential, lost = _add(potential, lost, times(atoms[1, i], logarithm))
            g_base += times(atoms[1, i] * atoms[0, i], inverse(d))
            rate = max(rate, size(u_slope + times(atoms[0, i], signal_slope)) / size(d))
        box = links[box, 2]
    for k in range(len(gammas)):
        g, g_slope = read(work, k, at.G, lane), read(work, k, at.G_TANGENT, lane)
        alpha = times(gammas[k], c[k + 1] + read(work, k + 2, at.X, lane))
        alpha_slope = times(gammas[k], read(work, k + 2, at.TANGENT, lane))
        potential -= read(work, k + 1, at.X, lane) * g
        for j in range(first_type[k], first_type[k + 1]):
            phi = times(types[j, 2], m) + times(types[j, 1], g)
            phi_slope = times(types[j, 2], m_slope) + times(types[j, 1], g_slope)
            if in_run(layers, k):  # Π takes φ's place, and D has Λ for α.
                phi, phi_slope = read(work, k, at.PI, lane), read(work, k, at.PI_TANGENT, lane)
                lam = alpha + times(gammas[k], read(work, kappa_row(layers, k + 1), at.X, lane))
                lam_slope = alpha_slope + times(gammas[k], read(work, kappa_row(layers, k + 1), at.TANGENT, lane))
                rate = max(rate, _rate(lam, lam_slope, phi, phi_slope))
            potential, lost = _add(potential, lost, times(types[j, 0] / gammas[k], log1p(alpha * phi)))
            rate = max(rate, _rate(alpha, alpha_slope, phi, phi_slope))

    out[M_SLOPE], out[POTENTIAL], out[NOISE], out[U_SLOPE] = m_slope, potential, noise, u_slope
    out[ONE_PLUS_ZM] = noise * m + (c[0] + signal) * g_base
    out[ALPHA], out[ALPHA_SLOPE] = c[level] + read(work, level + 1, at.X, lane), read(work, level + 1, at.TANGENT, lane)
    out[RADIUS], out[RESIDUAL] = 1 / rate, read(work, shared, at.RESIDUAL_SIZES, lane).real
