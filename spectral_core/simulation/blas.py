"""Matrix products on row-major arrays that release the GIL, which SciPy's Python wrappers of BLAS hold.

BLAS reads a row-major array as its transpose, so each call is written for the transposed equation and copies nothing.
All of it goes through SciPy: NumPy has its own copy of BLAS, and two thread pools that take turns slow each other.
A symmetric matrix is held in its upper triangle, with zeros below.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from numpy.typing import NDArray

Matrix = NDArray[np.floating[Any]]

_PREFIX_AND_SCALAR = {"d": ("d", ctypes.c_double), "f": ("s", ctypes.c_float)}


@functools.cache
def _routine(name: str, arguments: int) -> Callable[..., None]:
    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


def _call(name: str, flags: str, sizes: tuple[int, ...], *operands: float | Matrix) -> None:
    """Pass everything by reference, each matrix with its row length. The last operand is the result."""
    dtype = np.asarray(operands[-1]).dtype
    prefix, scalar = _PREFIX_AND_SCALAR[dtype.char]
    arguments: list[Any] = [flag.encode() for flag in flags] + [ctypes.byref(ctypes.c_int(size)) for size in sizes]
    for operand in operands:
        if not isinstance(operand, np.ndarray):
            arguments.append(ctypes.byref(scalar(operand)))
        elif operand.dtype == dtype and operand.flags.c_contiguous:
            arguments += [operand.ctypes.data, ctypes.byref(ctypes.c_int(max(1, operand.shape[1])))]
        else:
            raise ValueError(f"{name} needs contiguous rows of {dtype}")
    _routine(prefix + name, len(arguments))(*arguments)


def _check_shape(matrix: Matrix, *shape: int) -> None:
    """BLAS would run past the end of an array that is too small."""
    if matrix.shape != shape:
        raise ValueError(f"expected a matrix of shape {shape}, not {matrix.shape}")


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
    _check_shape(b, inner, columns)
    _check_shape(result, rows, columns)
    _call("gemm", "NT" if transpose else "NN", (columns, rows, inner), scale, b, a, float(add_to is not None), result)
    return result


def gram(a: Matrix, *, of_rows: bool = False, scale: float = 1.0, add_to: Matrix | None = None) -> Matrix:
    """The upper triangle of aᵀa, or of aaᵀ, scaled, and added in place to `add_to` if that is given."""
    order, inner = a.shape if of_rows else a.T.shape
    result = np.zeros((order, order), a.dtype) if add_to is None else add_to
    _check_shape(result, order, order)
    _call("syrk", "LT" if of_rows else "LN", (order, inner), scale, np.ascontiguousarray(a), 1.0, result)
    return result


def multiply_by_triangle(a: Matrix, upper: Matrix) -> Matrix:
    """Overwrite a by a·U, and return it."""
    rows, order = a.shape
    _check_shape(upper, order, order)
    _call("trmm", "LLNN", (order, rows), 1.0, np.ascontiguousarray(upper), a)
    return a
