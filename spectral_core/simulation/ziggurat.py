"""The compiled generator of Gaussian matrices.

Each row has its own SFC64 bit stream, which feeds Marsaglia and Tsang's ziggurat. With the generator inlined and no
branch on the sign, this is several times faster than `numpy.random.Generator.standard_normal`.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from spectral_core.arrays import Matrix
from spectral_core.compile_cache import cached

_STRIPS = 1024
# Where the tail starts when that many strips of equal area cover exp(-x²/2).
_TAIL = 4.038849846109504


def _strip_edges() -> NDArray[np.float64]:
    """Strip i spans 0 < x < edges[i]. Strip 0 is widened to hold the area of the tail."""
    height = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _STRIPS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _strip_edges()
_STEPS = _EDGES * 2.0**-53
_HEIGHTS = np.exp(-(_EDGES**2) / 2)

_State = tuple[np.uint64, np.uint64, np.uint64, np.uint64]
# Nothing here allocates, and with no reference counting it compiles and loads sooner.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_Function = TypeVar("_Function")
_compiled: Callable[[_Function], _Function] = numba.njit(nogil=True, **_OPTIONS)


@numba.njit(inline="always")
def _next_bits(state: _State) -> tuple[np.uint64, _State]:
    a, b, c, count = state
    bits = a + b + count
    rotated = (c << np.uint64(24)) | (c >> np.uint64(40))
    return bits, (b ^ (b >> np.uint64(11)), c + (c << np.uint64(3)), rotated + bits, count + np.uint64(1))


@numba.njit(inline="always")
def _next_uniform(state: _State) -> tuple[float, _State]:
    """A uniform number in (0, 1]."""
    bits, state = _next_bits(state)
    return float(np.int64(bits >> np.uint64(11)) + 1) * 2.0**-53, state


@_compiled
def _outside_core(x: float, strip: np.uint64, state: _State) -> tuple[float, _State]:
    """Settle a point that may lie above the density, as 0.4% do. NaN rejects it."""
    if strip:
        u, state = _next_uniform(state)
        low, high = _HEIGHTS[strip], _HEIGHTS[strip + np.uint64(1)]
        return (x if low + u * (high - low) < math.exp(-x * x / 2) else math.nan), state
    # The end of strip 0 stands for the whole tail, which is drawn by rejection from an exponential.
    while True:
        u, state = _next_uniform(state)
        v, state = _next_uniform(state)
        excess = -math.log(u) / _TAIL
        if excess * excess < -2 * math.log(v):
            return math.copysign(_TAIL + excess, x), state


@cached
@_compiled
def fill(out: Matrix, key: NDArray[np.uint64], first_row: int) -> None:
    # Unsigned indices spare the test for a negative one.
    columns, one = np.uint64(out.shape[1]), np.uint64(1)
    for i in range(len(out)):
        state = (key[0] + np.uint64(first_row + i) * np.uint64(0x9E3779B97F4A7C15), key[1], key[2], one)
        # Seeds that differ in one word must be stirred before their streams are unrelated.
        for _ in range(20):
            state = _next_bits(state)[1]
        row, filled = out[i], np.uint64(0)
        while filled < columns:
            # The common case has a loop to itself, so that its state stays in registers.
            while filled < columns:
                # The low 10 bits pick the strip, and the other 54 a signed place in it.
                bits, state = _next_bits(state)
                strip = bits & np.uint64(_STRIPS - 1)
                x = float(np.int64(bits) >> 10) * _STEPS[strip]
                if abs(x) >= _EDGES[strip + one]:
                    break
                row[filled] = x
                filled += one
            else:
                break
            x, state = _outside_core(x, strip, state)
            if not math.isnan(x):
                row[filled] = x
                filled += one
