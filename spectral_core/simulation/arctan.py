"""The paper's activation in vector lanes. Without AVX-512, NumPy calls libm's arctan one number at a time."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from spectral_core.arrays import Matrix
from spectral_core.simulation.compiled import compiled

_LOW, _HIGH = math.tan(math.pi / 8), math.tan(3 * math.pi / 8)

# arctan r = r + r³·P(r²) to round-off for |r| ≤ tan(π/8): Taylor's series, economised to 11 terms. Highest first.
_TAYLOR = Polynomial([(-1) ** k / (2 * k + 1) for k in range(1, 25)])
_P = tuple(_TAYLOR.convert(kind=Chebyshev, domain=[0, _LOW**2]).truncate(11).convert(kind=Polynomial).coef[::-1])


@compiled
def apply_arctan(h: Matrix, slopes: Matrix, gain: float, slope_gain: float) -> None:
    """Overwrite the flat array h by gain·arctan h, after filling `slopes`, which may be empty, from it."""
    # One float64 constant would halve the lanes of float32.
    real = h.dtype.type
    zero, one = real(0), real(1)
    for i in range(slopes.size):
        slopes[i] = real(slope_gain) / (one + h[i] * h[i])
    for i in range(h.size):
        t = abs(h[i])
        if t > real(_HIGH):
            angle, above, below = real(math.pi / 2), -one, t
        elif t > real(_LOW):
            angle, above, below = real(math.pi / 4), t - one, t + one
        else:
            angle, above, below = zero, t, one
        r = above / below
        square, series = r * r, zero
        for coefficient in _P:
            series = series * square + real(coefficient)
        h[i] = real(gain) * np.copysign(angle + (r + r * square * series), h[i])
