"""Solve a `SignalChain` at a row of points, each from the ones before it.

Where that fails, climb to a larger Im z and come down in adaptive steps. No start can lead to a wrong number: every
unknown is kept in its half-plane, where the equations have one solution, and the residual is checked.
"""

import math
from typing import Any

import numpy as np

from spectral_core.arrays import Complexes
from spectral_core.limit import jit
from spectral_core.limit.jit import inlined, inner
from spectral_core.limit.lanes import LANES
from spectral_core.limit.potential import RESIDUAL, M
from spectral_core.limit.signals import chi_square, newton
from spectral_core.limit.signals.chain import SignalChain
from spectral_core.limit.signals.newton import AT_M, AT_NOISE, PER_LEVEL, SIGNAL, T, Work, describe, newton_step
from spectral_core.limit.workspace import inverse, size, times

_SETTLED = 1e-7  # After a step this small, the error is near its square.
_SINGULAR = 1e-9  # Round-off over a smaller pivot would pass _SETTLED.
_MOST_STEPS, _MOST_CLIMBS, _MOST_TRIES = 16, 24, 400
_LAST, _EARLIER = 0, 2  # Rows of the history: a solution, then its derivative in z.


def solve_into(chain: SignalChain, z: Complexes, out: Complexes) -> None:
    """As `limit.continuation.solve_points`."""
    work = newton.new_work(chain.depth, chi_square.taylor_table())
    history = np.zeros((4, len(work.x)), np.complex128)
    jit.compiled(_solve_points)(chain.signal_arrays, chain.base_in(LANES), chain.input_level, z, work, history, out)


@inlined
def _largest(changes: Complexes, x: Complexes) -> tuple[float, float]:
    """The largest relative change as a whole, and in the imaginary part."""
    whole = imaginary = 0.0
    for i in range(len(x)):
        scale = 1 / (size(x[i]) + 1e-300)
        whole, imaginary = max(whole, size(changes[i]) * scale), max(imaginary, abs(changes[i].imag) * scale)
    return whole, imaginary


@inner
def _converge(layers: Any, base: Any, z: complex, work: Work) -> float:
    """Newton's method from `work.x`. Gives the residual, or NaN if it fails. The last step is left untaken."""
    x, step = work.x, work.solved[0]
    last, last_imag, setbacks = math.inf, math.inf, 0
    for _ in range(_MOST_STEPS):
        # The sweep keeps m, g and ε in their half-planes if these are in theirs.
        x[AT_NOISE] = complex(x[AT_NOISE].real, -abs(x[AT_NOISE].imag))
        for at in range(0, len(x) - 2, PER_LEVEL):
            x[at + SIGNAL] = complex(x[at + SIGNAL].real, -abs(x[at + SIGNAL].imag))
            x[at + T] = complex(x[at + T].real, abs(x[at + T].imag))
        pivot = newton_step(layers, base, z, work)
        if not (math.isfinite(size(step[AT_M])) and x[AT_M].imag > 0):
            break
        # Off the support every imaginary part is tiny, and is judged on that scale.
        height = _largest(x, x)[1]
        (moved, moved_imag), (missed, missed_imag) = _largest(step, x), _largest(work.residual, x)
        moved_imag = max(moved_imag / height, abs(step[AT_M].imag) / x[AT_M].imag)
        missed = max(missed, missed_imag / height)
        if moved <= _SETTLED:
            settled = moved_imag <= _SETTLED and missed <= 10 * _SETTLED
            # Next to an edge, round-off keeps the imaginary step from shrinking. The residual still tells.
            stalled = 0.1 > moved_imag > last_imag / 3 and missed <= _SETTLED / 10
            if settled or stalled:
                return missed if pivot >= _SINGULAR else math.nan
        elif moved > 0.9 * last:
            setbacks += 1
            if setbacks > 2:
                break
        last, last_imag = moved, moved_imag
        for i in range(len(x)):
            x[i] += step[i]
    return math.nan


@inner
def _extrapolate(history: Complexes, z: complex, h: complex, last_h: complex, x: Complexes) -> None:
    """Hermite's cubic through the last two solutions, a distance h on from z; or the tangent, if they don't serve.

    t has a pole at an atom, so z·t is extrapolated.
    """
    s = h * inverse(last_h) if 0 < size(h) <= 3 * size(last_h) else 0j
    from_earlier, from_tangent, from_earlier_tangent = s * s * (3 + times(2, s)), h * (1 + s) * (1 + s), h * s * (1 + s)
    for i in range(len(x)):
        last, tangent, earlier, earlier_tangent, scale = (
            history[0, i],
            history[1, i],
            history[2, i],
            history[3, i],
            1 + 0j,
        )
        if i % PER_LEVEL == T:
            last, tangent, scale = z * last, last + z * tangent, inverse(z + h)
            earlier, earlier_tangent = (z - last_h) * earlier, earlier + (z - last_h) * earlier_tangent
        change = from_earlier * (earlier - last) + from_tangent * tangent + from_earlier_tangent * earlier_tangent
        x[i] = scale * (last + change)


@inner
def _remember(work: Work, history: Complexes) -> None:
    for i in range(len(work.x)):
        history[_EARLIER, i], history[_EARLIER + 1, i] = history[_LAST, i], history[_LAST + 1, i]
        history[_LAST, i], history[_LAST + 1, i] = work.x[i] + work.solved[0, i], work.solved[1, i]


@inner
def _descend(layers: Any, base: Any, goal: complex, jump: float, work: Work, history: Complexes) -> float:
    """Reach the goal from above. The last solution, `jump` away, is a good start at a height near that."""
    z, residual = goal, math.nan
    for climb in range(0 if jump < 1 else 2, _MOST_CLIMBS):
        warm = climb < 2
        z = complex(goal.real, goal.imag + jump * 8**climb if warm else max(goal.imag, 4.0 ** (climb - 1)))
        for i in range(len(work.x)):
            work.x[i] = history[_LAST, i] if warm else 0j
        residual = _converge(layers, base, z, work)
        if residual >= 0:
            break
    ratio, cautious, offset = 0.25, False, 3 * math.sqrt(layers[5])
    for _ in range(_MOST_TRIES if residual >= 0 else 0):
        if residual >= 0:
            if z == goal:
                return residual
            _remember(work, history)
        smooth = not cautious and z.imag * _largest(history[_LAST + 1], history[_LAST])[0] < 0.1
        lower = complex(goal.real, max(goal.imag, 0 if smooth else z.imag * ratio))
        _extrapolate(history, z + offset, lower - z, 0j, work.x)
        residual = _converge(layers, base, lower, work)
        if residual >= 0:
            z, ratio = lower, ratio**1.5
        else:
            ratio, cautious = ratio if smooth else math.sqrt(lower.imag / z.imag), True
            if ratio > 0.99:
                break
    return math.nan


def _solve_points(
    layers: Any, base: Any, level: int, points: Complexes, work: Work, history: Complexes, out: Complexes
) -> None:
    last_z, last_h, offset = complex(math.inf, 0), 0j, 3 * math.sqrt(layers[5])
    for i in range(len(points)):
        z, residual = points[i], math.nan
        if math.isfinite(last_z.real):
            _extrapolate(history, last_z + offset, z - last_z, last_h, work.x)
            residual, last_h = _converge(layers, base, z, work), z - last_z
        if not residual >= 0:
            residual, last_h = _descend(layers, base, z, size(z - last_z), work, history), 0j
        if not residual >= 0:
            last_z = complex(math.inf, 0)
            continue
        _remember(work, history)
        last_z, out[i, M] = z, history[_LAST, AT_M]
        if out.shape[1] > 1:
            for j in range(len(work.x)):
                work.x[j] = history[_LAST, j]
            describe(layers, base, level, z, work, out[i])
            out[i, RESIDUAL] = residual
