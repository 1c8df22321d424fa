"""Find where a function jumps, or where its given derivative is wrong.

The line is cut into panels, which are halved until polynomials match both f and f′ to round-off, however fast they
vary. On each panel f must then be the integral of f′. No Gaussian weight enters, so a fault counts wherever it lies.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre

from spectral_core.arrays import Floats
from spectral_core.model.quadrature import NODES

_PANELS_PER_OCTAVE = 32
# Past this many panels at once, as for a sine far from 0, an even sample of them is followed.
_MOST_PANELS = 8192
_ROUND_OFF = 1e-13
# A derivative may be off by this share of itself.
_SLOPE_TOLERANCE = 1e-7
# Jumps may add up to this share of f. Libraries switch formulas with jumps of 1e-10, as softplus does at 20.
_JUMP_TOLERANCE = 1e-8

# From values at a panel's nodes: their polynomial's last coefficients, and its integral from -1 to each node.
_COEFFICIENTS = np.linalg.inv(legendre.legvander(NODES, len(NODES) - 1))
_LAST_COEFFICIENTS = _COEFFICIENTS[-3:].T
_INTEGRALS = legendre.legval(NODES, legendre.legint(_COEFFICIENTS, lbnd=-1))


def nearest_fault(
    values_and_slopes: Callable[[Floats], tuple[Floats, Floats]], scale: float, start: float, stop: float
) -> float:
    """Roughly the x nearest to 0, with start ≤ |x| ≤ stop, at which f is not the integral of f′; inf if there is none.

    `scale` is the typical size of f's changes. Stretches where f or f′ is not finite are skipped.
    """
    first = start or 1 / _PANELS_PER_OCTAVE
    ends = np.union1d(start, np.geomspace(first, stop, 1 + math.ceil(_PANELS_PER_OCTAVE * math.log2(stop / first))))
    low, high = np.append(ends[:-1], -ends[1:]), np.append(ends[1:], 0 - ends[:-1])
    settled = []
    while low.size:
        half, far = (high - low) / 2, np.maximum(np.abs(low), np.abs(high))
        x = low[:, None] + half[:, None] * (1 + NODES)
        # Neighbours must share their ends exactly, or a jump could fall between them.
        x[:, -1] = high
        with np.errstate(all="ignore"):
            values, slopes = values_and_slopes(x)
            size, steepest = np.abs(values).max(axis=1) + scale, np.abs(slopes).max(axis=1)
            # Rounding x moves f too, and a formula may cancel terms as large as x.
            noise = _ROUND_OFF * (size + far * (steepest + scale))
            values, slopes = values - values[:, :1], slopes * half[:, None]
            roughness = np.maximum(np.abs(values @ _LAST_COEFFICIENTS), np.abs(slopes @ _LAST_COEFFICIENTS)).max(axis=1)
            error = np.abs(values - slopes @ _INTEGRALS).max(axis=1)
            excess = (error - 100 * noise - _SLOPE_TOLERANCE * 2 * half * steepest) / size
        rough = (roughness > noise) & (half > 1e-15 * np.maximum(far, 1))
        wrong = ~rough & (excess > 0)
        settled.append(np.stack([np.where(low < 0, high, low)[wrong], excess[wrong]]))
        followed = np.flatnonzero(rough)[:: 1 + 2 * np.count_nonzero(rough) // _MOST_PANELS]
        low, middle, high = low[followed], (low + half)[followed], high[followed]
        low, high = np.append(low, middle), np.append(middle, high)
    places, excess = np.hstack(settled)
    outwards = np.argsort(np.abs(places))
    faults = places[outwards][np.cumsum(excess[outwards]) > _JUMP_TOLERANCE]
    return float(faults[0]) if faults.size else math.inf
