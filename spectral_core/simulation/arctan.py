"""The paper's activation in vector lanes. Without AVX-512, NumPy calls libm's arctan one number at a time."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from spectral_core.simulation.blas import Matrix
from spectral_core.simulation.compiled import compiled

_LOW, _HIGH = math.tan(math.pi / 8), math.tan(3 * math.pi / 8)

# arctan r = r + r³·P(r²) to round-off for |r| ≤ tan(π/8): Taylor's series, economised to 11 terms. Highest first.
_TAYLOR = Polynomial([(-1) ** k / (2 * k + 1) for k in range(1, 25)])
_P = tuple(_TAYLOR.convert(kind=Chebyshev, domain=[0, _LOW**2]).truncate(11).convert(kind=Polynomial).coef[::-1])


@compiled
def apply_arctan(h: Matrix, slopes: Matrix, gain: float, slope_gain: float) -> None:
    """Overwrite the flat array h by gain·arctan h, after filling `slopes`, which may be empty, from it."""
    for i in range(slopes.size):
        slopes[i] = slope_gain / (1 + h[i] * h[i])
    for i in range(h.size):
        t: float = abs(np.float64(h[i]))
        if t > _HIGH:
            angle, above, below = math.pi / 2, -1.0, t
        elif t > _LOW:
            angle, above, below = math.pi / 4, t - 1, t + 1
        else:
            angle, above, below = 0.0, t, 1.0
        r = above / below
        square, series = r * r, 0.0
        for coefficient in _P:
            series = series * square + coefficient
        h[i] = gain * math.copysign(angle + (r + r * square * series), h[i])
