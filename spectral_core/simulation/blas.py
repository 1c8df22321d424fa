"""Matrix products on row-major arrays that release the GIL, which SciPy's Python wrappers of BLAS hold.

BLAS reads a row-major array as its transpose, so each call is written for the transposed equation and copies nothing.
All of it goes through SciPy: NumPy has its own copy of BLAS, and two thread pools that take turns slow each other.
Large products on one thread go to `tiles` where that is faster. A symmetric matrix is held in its upper triangle, with
zeros below.
"""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from spectral_core.arrays import Matrix
from spectral_core.simulation import tiles
from spectral_core.simulation.threads import blas_threads

_PREFIX_AND_SCALAR = {"d": ("d", ctypes.c_double), "f": ("s", ctypes.c_float)}
# With a shorter side, tiles are no faster than BLAS. With fewer multiplications, they don't repay compiling them.
_SHORTEST_TILED, _FEWEST_TILED = 256, 2**28


@functools.cache
def routine(library: str, name: str, arguments: int) -> Callable[..., None]:
    """A routine of SciPy's "blas" or "lapack", which takes everything by reference."""
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


def _call(name: str, flags: str, sizes: tuple[int, ...], *operands: float | Matrix) -> None:
    """Pass each matrix with its row length. The last operand is the result."""
    prefix, scalar = _PREFIX_AND_SCALAR[np.asarray(operands[-1]).dtype.char]
    arguments: list[Any] = [flag.encode() for flag in flags] + [ctypes.byref(ctypes.c_int(size)) for size in sizes]
    for operand in operands:
        if isinstance(operand, np.ndarray):
            arguments += [operand.ctypes.data, ctypes.byref(ctypes.c_int(max(1, operand.shape[1])))]
        else:
            arguments.append(ctypes.byref(scalar(operand)))
    routine("blas", prefix + name, len(arguments))(*arguments)


def _check(matrix: Matrix, like: Matrix, *shape: int) -> None:
    """Compiled code would misread any other array, or run past its end."""
    if matrix.shape != shape:
        raise ValueError(f"expected a matrix of shape {shape}, not {matrix.shape}")
    if matrix.dtype != like.dtype or not matrix.flags.c_contiguous:
        raise ValueError(f"expected contiguous rows of {like.dtype}")


def _tiles_pay(*sizes: int) -> bool:
    large = min(sizes) >= _SHORTEST_TILED and math.prod(sizes) >= _FEWEST_TILED
    return large and tiles.has_avx512() and blas_threads() == 1


def product(
    a: Matrix,
    b: Matrix,
    *,
    transpose: bool = False,
    scale: float = 1.0,
    add_to: Matrix | None = None,
    out: Matrix | None = None,
) -> Matrix:
    """a·b, or aᵀ·b, scaled. It is added in place to `add_to`, or else written to `out`, if either is given."""
    a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
    rows, inner = a.T.shape if transpose else a.shape
    columns = b.shape[1]
    result = add_to if add_to is not None else out if out is not None else np.empty((rows, columns), a.dtype)
    _check(b, a, inner, columns)
    _check(result, a, rows, columns)
    add = add_to is not None
    if _tiles_pay(rows, inner, columns):
        tiles.multiply(a, b, result, transpose=transpose, scale=scale, add=add, upper=False)
    else:
        _call("gemm", "NT" if transpose else "NN", (columns, rows, inner), scale, b, a, float(add), result)
    return result


def gram(a: Matrix, *, of_rows: bool = False, scale: float = 1.0, add_to: Matrix | None = None) -> Matrix:
    """The upper triangle of aᵀa, or of aaᵀ, scaled, and added in place to `add_to` if that is given."""
    a = np.ascontiguousarray(a)
    order, inner = a.shape if of_rows else a.T.shape
    result = np.zeros((order, order), a.dtype) if add_to is None else add_to
    _check(result, a, order, order)
    # Reading fresh zeros before writing them would fault each page in twice.
    add = add_to is not None
    # In float64, BLAS is as fast.
    if a.dtype == np.float32 and not of_rows and _tiles_pay(order, inner, order):
        tiles.multiply(a, a, result, transpose=True, scale=scale, add=add, upper=True)
    else:
        _call("syrk", "LT" if of_rows else "LN", (order, inner), scale, a, float(add), result)
    return result


def multiply_by_triangle(a: Matrix, upper: Matrix) -> Matrix:
    """Overwrite a by a·U, and return it."""
    rows, order = a.shape
    upper = np.ascontiguousarray(upper)
    _check(upper, a, order, order)
    _check(a, upper, rows, order)
    _call("trmm", "LLNN", (order, rows), 1.0, upper, a)
    return a
