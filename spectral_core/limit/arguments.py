"""The arguments of complex numbers in lanes. The distribution function is a sum of them, and libm's are not vectors."""

import math

import numpy as np

from spectral_core.limit.jit import inlined_for
from spectral_core.limit.lanes import Lanes, larger, smaller, where

_TAN_EIGHTH = math.tan(math.pi / 8)
# Of (arctan t - t) / t³ in t², from the highest, two at a time. The first term left out is below 1e-17 of t.
_SERIES = tuple((1 / (2 * k + 5), -1 / (2 * k + 3)) for k in range(18, -1, -2))


def argument(x: Lanes, y: Lanes) -> Lanes:
    return np.arctan2(y, x)


@inlined_for(argument)
def argument_by_series(x: Lanes, y: Lanes) -> Lanes:
    """To a few roundings of itself."""
    least, most = smaller(abs(x), abs(y)), larger(abs(x), abs(y))
    turned = least - _TAN_EIGHTH * most  # Past π/8, the angle is measured from π/4.
    t = where(turned, least - most, least) / where(turned, least + most, most)
    square = t * t
    series = 0 * square
    for odd, even in _SERIES:
        series = series * (square * square) + (odd * square + even)
    angle = t + t * square * series
    angle = where(turned, angle + math.pi / 4, angle)
    angle = where(abs(y) - abs(x), math.pi / 2 - angle, angle)
    angle = where(-x, math.pi - angle, angle)
    return where(-y, -angle, angle)
