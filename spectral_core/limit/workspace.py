"""The solver's scratch table, which holds a complex number for each row, column and lane; and complex helpers.

Row k holds entry k of the state X, as in `equations`, and layer k's part of the Newton system. The last row passes
values between the vector code and the code that steers each lane.
"""

from typing import Any

import numpy as np

from spectral_core.arrays import Floats
from spectral_core.limit.jit import inlined
from spectral_core.limit.lanes import LANES, Lanes, pair

X, STEP, TANGENT, RESIDUAL, G, G_TANGENT, LAST, LAST_TANGENT, EARLIER, EARLIER_TANGENT = range(10)
T_BETA, T_NU, S_GG, S_BB, S_BN, P, Q, R, W = range(10, 19)

# A layer of `residual` uses the last nine otherwise: in its own row, and three at a time in the row of its κ.
T_D, T_E, _, T_C, S_PP, S_PSI, S_KEPT, PI, PI_TANGENT = range(10, 19)
ALPHA_CHANGE, KAPPA_CHANGE = 10, 13

# Columns of the last row. A pair of real numbers shares one column.
Z, ACTIVE, REMEMBER_RESTART, FROM_LAST, FROM_EARLIER, FROM_LAST_TANGENT, FROM_EARLIER_TANGENT = range(7)
M, DM, M_SLOPE, STEP_SIZES, RESIDUAL_SIZES, MARGINS, BASE_SUMS = range(7, 14)


def new_workspace(depth: int, lanes: int = LANES) -> Floats:
    shape = (2 * depth + 4, 19, 2, lanes)
    # Vectors that straddle cache lines load slowly.
    memory = np.zeros(shape[0] * shape[1] * 2 * lanes + 8)
    start = -memory.__array_interface__["data"][0] % 64 // 8
    return memory[start : start - 8].reshape(shape)


@inlined
def kappa_row(layers: Any, k: int) -> int:
    return len(layers[0]) + 2 + k


@inlined
def read(work: Floats, row: int, column: int, lane: int) -> complex:
    return complex(work[row, column, 0, lane], work[row, column, 1, lane])


@inlined
def write(work: Floats, row: int, column: int, lane: int, value: complex) -> None:
    work[row, column, 0, lane], work[row, column, 1, lane] = value.real, value.imag


@inlined
def norm2(z: Lanes) -> Lanes:
    return z.real * z.real + z.imag * z.imag


@inlined
def size(z: Lanes) -> Lanes:
    return abs(z.real) + abs(z.imag)


@inlined
def times(a: Lanes, z: Lanes) -> Lanes:
    """A real times a complex number. Numba would make a complex scalar of `a` first."""
    return pair(a * z.real, a * z.imag)


@inlined
def inverse(z: Lanes) -> Lanes:
    scale = 1 / norm2(z)
    return pair(scale * z.real, -scale * z.imag)


@inlined
def add_exactly(total: Lanes, lost: Lanes, term: Lanes) -> tuple[Lanes, Lanes]:
    """Kahan's sum. A plain one drifts over many equal terms, which the cdf would take for mass."""
    term = term + lost
    return total + term, term - ((total + term) - total)


@inlined
def conjugate(z: Lanes) -> Lanes:
    return pair(z.real, -z.imag)


@inlined
def times_norm2(a: Lanes, z: Lanes) -> Lanes:
    """|a|²z. The products are ordered so that a tiny |a|² doesn't underflow."""
    return a.real * z * a.real + a.imag * z * a.imag


@inlined
def times_conjugate_d(a: Lanes, b: Lanes, gamma: float) -> Lanes:
    """a·D̄ for D = 1 + γab, as a + γ|a|² b̄."""
    return a + times_norm2(a, gamma * conjugate(b))
