"""One Newton step for `equations.sweep` in O(L), at a point z in each vector lane. docs/method.md derives it."""

from typing import Any

import numpy as np

from spectral_core.arrays import Floats
from spectral_core.limit import workspace as at
from spectral_core.limit.base_sums import base_sums
from spectral_core.limit.jit import inlined, inner
from spectral_core.limit.lanes import Lanes, load, store, where, zeros
from spectral_core.limit.residual import eliminate_run, in_run, substitute_run, sweep_run
from spectral_core.limit.workspace import inverse, norm2, size, times_conjugate_d

UNDERFLOW = 1e-180  # Parts below this are lost to underflow, and reach no result.


@inlined
def _sweep(layers: Any, m: Lanes, g: Lanes, work: Floats) -> Lanes:
    """Run g up the chain, and keep the residual and each layer's derivatives. Returns v + Σ γπν²p²."""
    gammas, c, types, first_type, skips, variance, _ = layers
    noise, s_nn = -variance * m, variance + zeros()
    for k in range(len(gammas)):
        if in_run(layers, k):
            if not skips[k]:
                g, noise = sweep_run(layers, k, m, g, noise, work)
            continue
        gamma, alpha, below = gammas[k], c[k + 1] + load(work, k + 2, at.X), g
        g = signal = t_beta = t_nu = s_gg = s_bb = s_bn = zeros()
        for j in range(np.uint64(first_type[k]), np.uint64(first_type[k + 1])):
            share, beta, nu = types[j, 0], types[j, 1], types[j, 2]
            phi = nu * m + beta * below
            d = 1 + gamma * alpha * phi
            inverse_norm = 1 / norm2(d)
            p = inverse_norm * times_conjugate_d(alpha, phi, gamma)
            g_j = inverse_norm * times_conjugate_d(phi, alpha, gamma)
            inverse_d = inverse_norm * complex(d.real, -d.imag)
            t, s = inverse_d * inverse_d, gamma * (p * p)
            g += share * g_j
            signal += share * beta * p
            noise += share * nu * p
            t_beta += share * beta * t
            t_nu += share * nu * t
            s_bb += share * beta * beta * s
            s_bn += share * beta * nu * s
            s_nn += share * nu * nu * s
            s_gg += share * gamma * (g_j * g_j)
        store(work, k + 1, at.RESIDUAL, signal - load(work, k + 1, at.X))
        store(work, k, at.G, below)
        store(work, k, at.T_BETA, t_beta)
        store(work, k, at.T_NU, t_nu)
        store(work, k, at.S_GG, s_gg)
        store(work, k, at.S_BB, s_bb)
        store(work, k, at.S_BN, s_bn)
    store(work, 0, at.RESIDUAL, noise - load(work, 0, at.X))
    return s_nn


@inlined
def _eliminate(layers: Any, t: Lanes, work: Floats) -> Any:
    """Going down, reduce the system to δα₀ = R - Pδg₀ - Qδm and δu = S - Qδg₀ - Tδm - δz."""
    skips = layers[4]
    p = q = r = zeros()
    s = load(work, 0, at.RESIDUAL)
    least_pivot = 1 + p.real
    for k in range(len(skips) - 2, -1, -1):
        if in_run(layers, k):
            if not skips[k + 1]:
                p, q, t, r, s, least_pivot = eliminate_run(layers, k, (p, q, t, r, s, least_pivot), work)
            continue
        t_beta, t_nu, s_gg = load(work, k, at.T_BETA), load(work, k, at.T_NU), load(work, k, at.S_GG)
        pivot = 1 - s_gg * p
        least_pivot = min(least_pivot, size(pivot))
        w = inverse(pivot)
        store(work, k, at.P, p)
        store(work, k, at.Q, q)
        store(work, k, at.R, r)
        store(work, k, at.W, w)
        from_m, into_g, passed = p * t_nu + q, w * (t_nu + s_gg * q), t_beta * w
        t += t_nu * w * from_m + q * into_g
        s += r * into_g
        p = load(work, k, at.S_BB) + passed * (t_beta * p)
        q = load(work, k, at.S_BN) + passed * from_m
        r = load(work, k + 1, at.RESIDUAL) + passed * r
    return p, q, t, r, s, least_pivot


@inlined
def _substitute(k: int, r: Lanes, dm: Lanes, dg: Lanes, column: int, work: Floats) -> Lanes:
    """Going up through layer k: store its δα in `column`, and return its δg."""
    rest = r - load(work, k, at.Q) * dm
    from_m = load(work, k, at.T_NU) * dm - load(work, k, at.S_GG) * rest
    dg = load(work, k, at.W) * (from_m + load(work, k, at.T_BETA) * dg)
    store(work, k + 2, column, rest - load(work, k, at.P) * dg)
    return dg


@inlined
def _largest(so_far: Lanes, change: Lanes, scales: Lanes) -> Lanes:
    """A pair: the largest relative change as a whole, and in the imaginary part."""
    return complex(max(so_far.real, size(change) * scales.real), max(so_far.imag, abs(change.imag) * scales.imag))


@inlined
def _move(unknowns: int, work: Floats) -> None:
    """Take the last step. Lanes that have a solution remember it, and lanes with a new z extrapolate to it."""
    shared = len(work) - 1
    orders = load(work, shared, at.REMEMBER_RESTART)
    for k in range(unknowns):
        x, tangent = load(work, k, at.X) + load(work, k, at.STEP), load(work, k, at.TANGENT)
        for value, kept, older in (x, at.LAST, at.EARLIER), (tangent, at.LAST_TANGENT, at.EARLIER_TANGENT):
            store(work, k, older, where(orders.real, load(work, k, kept), load(work, k, older)))
            store(work, k, kept, where(orders.real, value, load(work, k, kept)))
        start = (
            load(work, shared, at.FROM_LAST).real * load(work, k, at.LAST)
            + load(work, shared, at.FROM_EARLIER) * (load(work, k, at.EARLIER) - load(work, k, at.LAST))
            + load(work, shared, at.FROM_LAST_TANGENT) * load(work, k, at.LAST_TANGENT)
            + load(work, shared, at.FROM_EARLIER_TANGENT) * load(work, k, at.EARLIER_TANGENT)
        )
        store(work, k, at.X, where(orders.imag, start, x))


@inner
def newton_step(layers: Any, base: Any, work: Floats) -> None:
    """Move each lane's state, then find its next step, its derivative in z, and the sizes that judge it."""
    depth, skips, unknowns = len(layers[0]), layers[4], layers[6]
    _move(unknowns, work)
    m, g, i0, i1, i2 = base_sums(base, layers[1][0], work)
    p, q, t, r, s, least_pivot = _eliminate(layers, _sweep(layers, m, g, work), work)
    uu, ua, au, aa = t * i0 + q * i1, t * i1 + q * i2, q * i0 + p * i1, q * i1 + p * i2
    determinant = (1 - uu) * (1 - aa) - ua * au
    scale = inverse(determinant)

    # One system, two right-hand sides: the residual gives the step, and δz = 1 gives the tangent.
    du, da = ((1 - aa) * s + ua * r) * scale, (au * s + (1 - uu) * r) * scale
    u_slope, a_slope = (aa - 1) * scale, -au * scale
    store(work, 0, at.STEP, du)
    store(work, 1, at.STEP, da)
    store(work, 0, at.TANGENT, uu * u_slope + ua * a_slope)
    store(work, 1, at.TANGENT, a_slope)
    dm, dg = -(i0 * du + i1 * da), -(i1 * du + i2 * da)
    m_slope, g_slope = -(i0 * u_slope + i1 * a_slope), -(i1 * u_slope + i2 * a_slope)
    for k in range(depth):
        if in_run(layers, k):
            if not skips[k]:
                dg = substitute_run(layers, k, dm, dg, at.STEP, work)
                g_slope = substitute_run(layers, k, m_slope, g_slope, at.TANGENT, work)
            continue
        store(work, k, at.G_TANGENT, g_slope)
        dg = _substitute(k, load(work, k, at.R), dm, dg, at.STEP, work)
        g_slope = _substitute(k, zeros(), m_slope, g_slope, at.TANGENT, work)

    step_sizes, residual_sizes, highest = complex(0, abs(dm.imag / m.imag)), zeros(), zeros().real
    for k in range(unknowns):
        x = load(work, k, at.X)
        scales = complex(1 / (size(x) + UNDERFLOW), 1 / (abs(x.imag) + UNDERFLOW))
        step_sizes = _largest(step_sizes, load(work, k, at.STEP), scales)
        residual_sizes = _largest(residual_sizes, load(work, k, at.RESIDUAL), scales)
        highest = max(highest, x.imag)
    shared = len(work) - 1
    store(work, shared, at.M, m)
    store(work, shared, at.DM, dm)
    store(work, shared, at.M_SLOPE, m_slope)
    store(work, shared, at.STEP_SIZES, step_sizes)
    store(work, shared, at.RESIDUAL_SIZES, residual_sizes)
    least_pivot = min(least_pivot, size(determinant) / (1 + size(uu) + size(aa)))
    store(work, shared, at.MARGINS, complex(least_pivot, highest))
