"""The chain's fixed-point equations, and Newton's method for them in O(L). docs/method.md derives both.

The state is x[0] = Σ π ν p over all layers, so that u = x[0] - z, and x[k + 1] = Σ π β p of layer k, so that
α_k = c_k + x[k + 1]. Its last entry stays 0. Imaginary parts are formed as sums of terms of one sign, so they keep
their relative accuracy however small Im z is.
"""

from typing import Any

import numpy as np

from spectral_core.arrays import Complexes, Floats
from spectral_core.limit.atom_tree import SEPARATION
from spectral_core.limit.jit import inlined, inner, vectorised_sum

# Rows of the work array, each as long as the state.
STATE, TANGENT, STEP, RESIDUAL, G, DG = range(6)
_T_BETA, _T_NU, _S_GG, _S_BB, _S_BN, _P, _Q, _R, _PIVOT = range(6, 15)
WORK_ROWS = 15

_SETTLED = 1e-7  # After a step this small, the error is near its square.
_UNDERFLOW = 1e-180  # Parts below this are lost to underflow, and reach no result.
_SINGULAR = 1e-9  # Round-off over a smaller pivot would pass _SETTLED.
_MOST_STEPS = 24


@inlined
def norm2(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@inlined
def size(z: complex) -> float:
    return abs(z.real) + abs(z.imag)


@inlined
def times(a: float, z: complex) -> complex:
    return complex(a * z.real, a * z.imag)


@inlined
def inverse(z: complex) -> complex:
    return times(1 / norm2(z), z.conjugate())


@inlined
def _over_d(a: complex, b: complex, gamma: float, inverse_norm: float) -> complex:
    """a / (1 + γab), as (a + γ|a|² b̄) / |D|²."""
    weight = gamma * inverse_norm
    real, imag = weight * b.real, weight * b.imag
    return complex(
        a.real * inverse_norm + (a.real * real * a.real + a.imag * real * a.imag),
        a.imag * inverse_norm - (a.real * imag * a.real + a.imag * imag * a.imag),
    )


@inlined
def denominator(atoms: Floats, i: int, z: complex, noise: complex, signal: complex) -> complex:
    """u + α₀λ. Near an atom of the kernel c₀λ - z cancels, so it is formed first."""
    return complex(atoms[2, i] - z.real, -z.imag) + (noise + times(atoms[0, i], signal))


@inlined
def is_far(boxes: Floats, box: int, u: complex, alpha: complex) -> bool:
    return bool(norm2(u + times(boxes[box, 0], alpha)) >= (SEPARATION * boxes[box, 1]) ** 2 * norm2(alpha))


@vectorised_sum
def _box_sums(atoms: Floats, start: int, stop: int, z: complex, noise: complex, signal: complex) -> Any:
    m = g = i0 = i1 = i2 = 0j
    for i in range(np.uint64(start), np.uint64(stop)):
        resolvent = inverse(denominator(atoms, i, z, noise, signal))
        first = times(atoms[1, i], resolvent)
        second = first * resolvent
        m, g, i0 = m + first, g + times(atoms[0, i], first), i0 + second
        i1, i2 = i1 + times(atoms[0, i], second), i2 + times(atoms[0, i] ** 2, second)
    return m, g, i0, i1, i2


@inlined
def _base_sums(base: Any, c0: float, z: complex, noise: complex, signal: complex) -> Any:
    """m, g₀, and I_k = ∫ λᵏ / (u + α₀λ)² dμ₀ for k = 0, 1, 2."""
    atoms, boxes, links = base
    if atoms.shape[1] == 1:
        m = inverse(denominator(atoms, 0, z, noise, signal))
        g = times(atoms[0, 0], m)
        return m, g, m * m, m * g, g * g
    m = g = i0 = i1 = i2 = 0j
    box = 0
    while box < len(links):
        if is_far(boxes, box, noise - z, c0 + signal):
            part = _box_sums(atoms, links[box, 0], links[box, 1], z, noise, signal)
            m, g, i0, i1, i2 = m + part[0], g + part[1], i0 + part[2], i1 + part[3], i2 + part[4]
            box = links[box, 2]
        else:
            box += 1
    return m, g, i0, i1, i2


@inlined
def sweep(layers: Any, base: Any, z: complex, work: Complexes) -> Any:
    """Run g up the chain; leave the residual and each layer's derivatives in `work`."""
    gammas, c, types, first_type = layers
    m, g, i0, i1, i2 = _base_sums(base, c[0], z, work[STATE, 0], work[STATE, 1])
    noise = s_nn = 0j
    for k in range(len(gammas)):
        gamma, alpha = gammas[k], c[k + 1] + work[STATE, k + 2]
        work[G, k] = below = g
        g = signal = t_beta = t_nu = s_gg = s_bb = s_bn = 0j
        for j in range(np.uint64(first_type[k]), np.uint64(first_type[k + 1])):
            share, beta, nu = types[j, 0], types[j, 1], types[j, 2]
            phi = times(nu, m) + times(beta, below)
            d = 1 + times(gamma, alpha) * phi
            inverse_norm = 1 / norm2(d)
            p, g_j = _over_d(alpha, phi, gamma, inverse_norm), _over_d(phi, alpha, gamma, inverse_norm)
            inverse_d = times(inverse_norm, d.conjugate())
            t, s = inverse_d * inverse_d, times(gamma, p * p)
            beta_share, nu_share = share * beta, share * nu
            g, signal, noise = g + times(share, g_j), signal + times(beta_share, p), noise + times(nu_share, p)
            t_beta, t_nu = t_beta + times(beta_share, t), t_nu + times(nu_share, t)
            s_bb, s_bn = s_bb + times(beta_share * beta, s), s_bn + times(beta_share * nu, s)
            s_nn, s_gg = s_nn + times(nu_share * nu, s), s_gg + times(share * gamma, g_j * g_j)
        work[RESIDUAL, k + 1] = signal - work[STATE, k + 1]
        work[_T_BETA, k], work[_T_NU, k], work[_S_GG, k], work[_S_BB, k], work[_S_BN, k] = (
            t_beta, t_nu, s_gg, s_bb, s_bn,
        )  # fmt: skip
    work[RESIDUAL, 0] = noise - work[STATE, 0]
    return m, i0, i1, i2, s_nn


@inlined
def _eliminate(depth: int, t: complex, work: Complexes) -> Any:
    """Going down, reduce the system to δα₀ = R - Pδg₀ - Qδm and δu = Z - Qδg₀ - Tδm - δz."""
    p = q = r = 0j
    z = work[RESIDUAL, 0]
    least_pivot = 1.0
    for k in range(depth - 1, -1, -1):
        t_beta, t_nu, s_gg = work[_T_BETA, k], work[_T_NU, k], work[_S_GG, k]
        pivot = 1 - s_gg * p
        least_pivot = min(least_pivot, size(pivot))
        w = inverse(pivot)
        from_m, into_g = p * t_nu + q, w * (t_nu + s_gg * q)
        work[_P, k], work[_Q, k], work[_R, k], work[_PIVOT, k] = p, q, r, w
        t += t_nu * w * from_m + q * into_g
        z += r * into_g
        passed = t_beta * w
        p, q, r = work[_S_BB, k] + passed * (t_beta * p), work[_S_BN, k] + passed * from_m, passed * r
        r += work[RESIDUAL, k + 1]
    return p, q, t, r, z, least_pivot


@inlined
def _substitute(depth: int, dm: complex, dg: complex, with_residual: bool, row: int, work: Complexes) -> None:
    """Going up, turn δm and δg₀ into every δα."""
    for k in range(depth):
        work[DG, k] = dg
        rest = (work[_R, k] if with_residual else 0j) - work[_Q, k] * dm
        dg = work[_PIVOT, k] * (work[_T_NU, k] * dm + work[_T_BETA, k] * dg - work[_S_GG, k] * rest)
        work[row, k + 2] = rest - work[_P, k] * dg


@inlined
def relative_sizes(count: int, row: int, work: Complexes) -> tuple[float, float]:
    """The largest entry of a row relative to the state: as a whole, and in its imaginary part."""
    whole = imag = 0.0
    for k in range(count):
        x, change = work[STATE, k], work[row, k]
        whole = max(whole, size(change) / (size(x) + _UNDERFLOW))
        imag = max(imag, abs(change.imag) / (abs(x.imag) + _UNDERFLOW))
    return whole, imag


@inlined
def _in_half_plane(count: int, m: complex, work: Complexes) -> bool:
    """Only the true solution has these signs. NaN fails them."""
    inside = m.imag > 0
    for k in range(count):
        inside &= work[STATE, k].imag <= _UNDERFLOW
    return inside


@inner
def newton(layers: Any, base: Any, z: complex, work: Complexes) -> tuple[int, complex, complex]:
    """Solve from the state in `work`, and leave the solution and its derivative in z there.

    Returns the number of steps, m and dm/dz. The number is 0 unless the solution passed every check.
    """
    depth = len(layers[0])
    count = depth + 1
    previous, previous_imag, setbacks = np.inf, np.inf, 0
    for steps in range(1, _MOST_STEPS + 1):
        m, i0, i1, i2, s_nn = sweep(layers, base, z, work)
        p, q, t, r, free, least_pivot = _eliminate(depth, s_nn, work)
        uu, ua, au, aa = t * i0 + q * i1, t * i1 + q * i2, q * i0 + p * i1, q * i1 + p * i2
        determinant = (1 - uu) * (1 - aa) - ua * au
        scale = inverse(determinant)
        du, da = ((1 - aa) * free + ua * r) * scale, (au * free + (1 - uu) * r) * scale
        dm = -(i0 * du + i1 * da)
        work[STEP, 0], work[STEP, 1] = du, da
        _substitute(depth, dm, -(i1 * du + i2 * da), True, STEP, work)
        step, step_imag = relative_sizes(count, STEP, work)
        step_imag = max(step_imag, abs(dm.imag / m.imag))

        settled = False
        if step <= _SETTLED:
            residual = max(relative_sizes(count, RESIDUAL, work))
            settled = step_imag <= _SETTLED and residual <= 10 * _SETTLED
            # Next to an edge, round-off keeps the imaginary step from shrinking. The residual still tells.
            if not settled and step_imag > previous_imag / 3 and residual <= _SETTLED / 10:
                settled, dm = True, 0j
                work[STEP, :count] = 0
        for k in range(count):
            work[STATE, k] += work[STEP, k]
        if settled:
            well_posed = min(least_pivot, size(determinant) / (1 + size(uu) + size(aa))) >= _SINGULAR
            if not (well_posed and _in_half_plane(count, m + dm, work)):
                break
            du, da = (aa - 1) * scale, -au * scale
            slope = -(i0 * du + i1 * da)
            work[TANGENT, 0], work[TANGENT, 1] = uu * du + ua * da, da
            _substitute(depth, slope, -(i1 * du + i2 * da), False, TANGENT, work)
            return steps, m + dm, slope
        setbacks += step > _SETTLED and step > 0.9 * previous
        if setbacks > 3 or not np.isfinite(dm.real):
            break
        previous, previous_imag = step, step_imag
    return 0, 0j, 0j
