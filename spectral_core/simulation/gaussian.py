"""Streams of standard normal numbers that can be replayed, so that weights need not be stored.

This is Marsaglia and Tsang's ziggurat on NumPy's SFC64 bit stream. With the generator inlined and no branch on the
sign it is several times faster than `Generator.standard_normal`, which is what makes a second draw cheap.
"""

import contextlib
import math

import numba
import numpy as np
from numpy.typing import NDArray

from spectral_core.simulation.linalg import Matrix

_STRIPS = 256
# Where the tail starts when 256 strips of equal area cover exp(-x²/2).
_TAIL = 3.6541528853610088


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
_HEIGHTS = np.exp(-(_EDGES**2) / 2)

_State = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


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


@numba.njit(nogil=True)
def _fill(out: Matrix, saved: NDArray[np.uint64]) -> None:
    state = (saved[0], saved[1], saved[2], saved[3])
    for i in range(out.size):
        while True:
            bits, state = _next_bits(state)
            strip = bits & np.uint64(_STRIPS - 1)
            x = float(np.int64(bits) >> 10) * 2.0**-53 * _EDGES[strip]
            inner = strip + np.uint64(1)
            if abs(x) < _EDGES[inner]:
                break
            u, state = _next_uniform(state)
            if strip == 0:
                # The wedge beyond _TAIL stands for the whole tail, which is drawn by rejection from an exponential.
                while True:
                    v, state = _next_uniform(state)
                    excess = -math.log(u) / _TAIL
                    if excess * excess < -2 * math.log(v):
                        break
                    u, state = _next_uniform(state)
                x = math.copysign(_TAIL + excess, x)
                break
            if _HEIGHTS[strip] + u * (_HEIGHTS[inner] - _HEIGHTS[strip]) < math.exp(-x * x / 2):
                break
        out[i] = x
    saved[0], saved[1], saved[2], saved[3] = state


with contextlib.suppress(RuntimeError):  # No folder is writable, so each process compiles it.
    _fill.enable_caching()


class GaussianStream:
    """The rows of a Gaussian matrix. They depend on the seed alone: not on how they are split, nor on the dtype."""

    def __init__(self, seed: np.random.SeedSequence, *path: int) -> None:
        # Not seed.spawn(), which would change the caller's seed.
        child = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *path), pool_size=seed.pool_size)
        self._state = np.random.SFC64(child).state["state"]["state"]

    def draw(self, rows: int, columns: int, dtype: np.dtype[np.floating]) -> Matrix:
        """The next `rows` rows."""
        out = np.empty(rows * columns, dtype)
        _fill(out, self._state)
        return out.reshape(rows, columns)
