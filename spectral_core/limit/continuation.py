"""Starting points for Newton's method: from the points solved before, or by descent from a large Im z.

No start can lead to a wrong number, because `newton` checks what it finds.
"""

import cmath
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from spectral_core.arrays import Complexes
from spectral_core.limit import atom_tree, jit
from spectral_core.limit import newton as equations
from spectral_core.limit.jit import inlined, inner
from spectral_core.limit.newton import (
    DG,
    RESIDUAL,
    STATE,
    TANGENT,
    WORK_ROWS,
    G,
    denominator,
    inverse,
    is_far,
    newton,
    norm2,
    relative_sizes,
    size,
    sweep,
    times,
)

# Further rows of the work array. Each saved solution is followed by its tangent.
_LAST, _BEFORE_LAST, _ABOVE = WORK_ROWS, WORK_ROWS + 2, WORK_ROWS + 4
ALL_ROWS = WORK_ROWS + 6

# Rows of the output. Those after M are filled only if the output has them.
M, M_SLOPE, POTENTIAL, U, U_SLOPE, ALPHA, ALPHA_SLOPE, RADIUS, ERROR = range(9)
OUTPUT_ROWS = 9

_MOST_DESCENT_STEPS = 20_000


@inlined
def _copy(work: Complexes, source: int, target: int) -> None:
    for k in range(work.shape[1]):
        work[target, k], work[target + 1, k] = work[source, k], work[source + 1, k]


@inlined
def _follow_tangent(work: Complexes, saved: int, h: complex) -> None:
    for k in range(work.shape[1]):
        work[STATE, k] = work[saved, k] + h * work[saved + 1, k]


@inlined
def _follow_cubic(work: Complexes, h: complex, last_h: complex) -> None:
    """Hermite extrapolation from the last two solutions and their tangents."""
    s = h * inverse(last_h)
    back, old_tangent, tangent = s * s * (3 + times(2, s)), h * s * (1 + s), h * (1 + s) * (1 + s)
    for k in range(work.shape[1]):
        work[STATE, k] = (
            work[_LAST, k]
            + back * (work[_BEFORE_LAST, k] - work[_LAST, k])
            + (tangent * work[_LAST + 1, k] + old_tangent * work[_BEFORE_LAST + 1, k])
        )


@inner
def _descend(layers: Any, base: Any, z: complex, jump: float, work: Complexes) -> tuple[complex, complex, complex]:
    """Solve above z, then come down. Returns the lowest point reached, and m and dm/dz there.

    `jump` is the distance to the last solved point, which is a good start at about that height.
    """
    steps, m, slope, height = 0, 0j, 0j, z.imag
    for attempt in range(40):
        if attempt < 2:
            if not jump < 1:
                continue
            height = z.imag + jump * 8**attempt
            _follow_tangent(work, _LAST, 0j)
        else:
            height = max(z.imag, 4.0 ** (attempt - 1))
            work[STATE, :] = 0
        steps, m, slope = newton(layers, base, complex(z.real, height), work)
        if steps:
            break
    if not steps:
        return complex(np.nan), m, slope
    _copy(work, STATE, _ABOVE)
    ratio = 0.25
    for _ in range(_MOST_DESCENT_STEPS):
        if height == z.imag or ratio > 0.999:
            break
        lower = max(z.imag, height * ratio)
        _follow_tangent(work, _ABOVE, complex(0, lower - height))
        steps, new_m, new_slope = newton(layers, base, complex(z.real, lower), work)
        if steps:
            height, m, slope = lower, new_m, new_slope
            _copy(work, STATE, _ABOVE)
            ratio = ratio**2 if steps <= 4 else ratio
        else:
            ratio = math.sqrt(lower / height)
    _copy(work, _ABOVE, STATE)
    return complex(z.real, height), m, slope


@inlined
def _log1p(w: complex) -> complex:
    if size(w) > 0.5:
        return cmath.log(complex(1 + w.real, w.imag))
    return complex(0.5 * math.log1p(2 * w.real + norm2(w)), math.atan2(w.imag, 1 + w.real))


@inner
def _potential(layers: Any, base: Any, z: complex, m: complex, slope: complex, work: Complexes) -> Any:
    """V = tr log(M - z), and the distance over which no denominator changes by more than itself.

    V is written so that it is stationary in the state, whose error then enters only squared.
    """
    gammas, c, types, first_type = layers
    atoms, boxes, links = base
    noise, signal = work[STATE, 0], work[STATE, 1]
    potential, rate, box = -noise * m, 0.0, 0
    while box < len(links):
        if not is_far(boxes, box, noise - z, c[0] + signal):
            box += 1
            continue
        for i in range(links[box, 0], links[box, 1]):
            d = denominator(atoms, i, z, noise, signal)
            potential += times(atoms[1, i], complex(0.5 * math.log(norm2(d)), -math.atan2(abs(d.imag), d.real)))
            rate = max(rate, size(work[TANGENT, 0] - 1 + times(atoms[0, i], work[TANGENT, 1])) / size(d))
        box = links[box, 2]
    for k in range(len(gammas)):
        alpha = times(gammas[k], c[k + 1] + work[STATE, k + 2])
        potential -= work[STATE, k + 1] * work[G, k]
        for j in range(first_type[k], first_type[k + 1]):
            phi = times(types[j, 2], m) + times(types[j, 1], work[G, k])
            phi_slope = times(types[j, 2], slope) + times(types[j, 1], work[DG, k])
            potential += times(types[j, 0] / gammas[k], _log1p(alpha * phi))
            d_slope = alpha * phi_slope + times(gammas[k], work[TANGENT, k + 2]) * phi
            rate = max(rate, size(d_slope) / size(1 + alpha * phi))
    return potential, 1 / rate


@inner
def _describe(layers: Any, base: Any, level: int, z: complex, slope: complex, work: Complexes, out: Complexes) -> None:
    m = sweep(layers, base, z, work)[0]
    out[POTENTIAL], out[RADIUS] = _potential(layers, base, z, m, slope, work)
    out[M_SLOPE], out[ERROR] = slope, relative_sizes(len(layers[1]), RESIDUAL, work)[0]
    out[U], out[U_SLOPE] = work[STATE, 0] - z, work[TANGENT, 0] - 1
    out[ALPHA], out[ALPHA_SLOPE] = layers[1][level] + work[STATE, level + 1], work[TANGENT, level + 1]


def _compile(digest: int) -> Callable[..., None]:
    @jit.entry_point
    def solve_points(layers: Any, base: Any, level: int, points: Complexes, work: Complexes, out: Complexes) -> None:
        """Fill a row of `out` for each point of the upper half-plane, in order. A point that fails is left alone."""
        if not digest:
            return
        last, last_h = complex(np.inf), 0j
        for i in range(len(points)):
            z = reached = points[i]
            h = z - last
            steps, m, slope = 0, 0j, 0j
            if size(h) < np.inf:
                if 0 < size(h) <= 3 * size(last_h):
                    _follow_cubic(work, h, last_h)
                else:
                    _follow_tangent(work, _LAST, h)
                steps, m, slope = newton(layers, base, z, work)
            if not steps:
                reached, m, slope = _descend(layers, base, z, size(h), work)
                # A descent stalls where the state has a pole in a gap. There m is smooth, with Im m = Im z · m′.
                smooth = abs(m.imag - reached.imag * slope.real) <= 1e-7 * m.imag
                if not (reached == z or (smooth and reached.imag * size(slope) ** 0.5 < 1e-6)):
                    continue
            out[i, M] = m if reached == z else complex(m.real, m.imag * z.imag / reached.imag)
            if out.shape[1] > 1:
                _describe(layers, base, level, reached, slope, work, out[i])
                out[i, POTENTIAL] -= m * (z - reached)
            _copy(work, _LAST, _BEFORE_LAST)
            _copy(work, STATE, _LAST)
            last, last_h = reached, h if steps else 0j

    return solve_points


solve_points = _compile(jit.source_digest(jit, atom_tree, equations, sys.modules[__name__]))
