"""Array types, and the checks that every numeric argument passes."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Complexes = NDArray[np.complex128]
Matrix = NDArray[np.floating[Any]]  # Inside a simulation on PyTorch, a tensor stands in for it.


def finite_vector(values: ArrayLike, name: str) -> Floats:
    """A float64 copy of a non-empty list of finite real numbers."""
    try:
        vector = np.asarray(values).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a list of real numbers, got {values!r}") from None
    if vector.ndim != 1 or vector.size == 0:
        raise ValueError(f"{name} must be a non-empty list of numbers, got shape {vector.shape}")
    if not np.isfinite(vector).all():
        index = np.flatnonzero(~np.isfinite(vector))[0]
        raise ValueError(f"{name} must be finite, but entry {index} is {vector[index]} (NaN and inf are refused)")
    return vector


def real_number(value: object, name: str) -> float:
    """A Python or NumPy number as a float. Its range is for the caller to check."""
    number = value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value
    if not isinstance(number, Real):
        raise ValueError(f"{name} must be a real number, got {value!r}")
    return float(number)
