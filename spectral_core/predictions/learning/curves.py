"""What predicted and measured errors have in common: their grid, their labels, and the search for the least."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from spectral_core.arrays import Floats

_SEARCHED = np.geomspace(1e-9, 1e9, 73)  # Multiples of the kernel's own scale.
_ROUND_OFF = 1e-9  # Errors this close, relatively, are equal.


class Errors(NamedTuple):
    """Mean squared errors, of shape (ridges, times)."""

    test: Floats
    training: Floats


class Learner(Protocol):
    """A kernel with labels."""

    scale: float  # The kernel's mean eigenvalue.

    def settled_errors(self, ridges: ArrayLike, times: ArrayLike) -> Errors:
        """With NaN where they aren't known."""


def check_grid(ridges: ArrayLike, times: ArrayLike) -> tuple[Floats, Floats]:
    def numbers(given: ArrayLike, name: str) -> Floats:
        values = np.atleast_1d(given)
        if values.ndim != 1 or values.size == 0 or values.dtype.kind not in "iuf" or not (values >= 0).all():
            raise ValueError(f"{name} must be a number or a list of numbers, each 0 or more; got {given!r}")
        return values.astype(np.float64)

    kappa = numbers(ridges, "ridges")
    if np.isinf(kappa).any():
        raise ValueError("ridges must be finite")
    return kappa, numbers(times, "times")


def label_columns(labels: ArrayLike, name: str) -> Floats:
    """Labels as samples × outputs."""
    y = np.asarray(labels)
    if y.dtype.kind not in "biuf" or y.ndim not in (1, 2) or y.size == 0 or not np.isfinite(y).all():
        raise ValueError(f"{name} must hold a finite number for each sample, or a row of them with one for each class")
    return y.astype(np.float64).reshape(len(y), -1)


def best_ridge(learner: Learner) -> tuple[float, float]:
    """The ridge with the least test error once training has ended, and that error. Infinite if nothing is learned."""
    ends = {0.0: (0.0, math.inf), math.inf: (0.0, 0.0)}
    return _least(learner, lambda ridges: learner.settled_errors(ridges, math.inf).test[:, 0], learner.scale, ends)


def best_time(learner: Learner) -> tuple[float, float]:
    """The stopping time with the least test error at a ridge of 0, and that error."""
    ends = {0.0: (0.0, 0.0), math.inf: (0.0, math.inf)}
    return _least(learner, lambda times: learner.settled_errors(0.0, times).test[0], 1 / learner.scale, ends)


def _least(
    learner: Learner, error_at: Callable[[Floats], Floats], scale: float, ends: dict[float, tuple[float, float]]
) -> tuple[float, float]:
    """`ends` gives the ridge and time that stand for each end of the range. A curve may have several minima."""
    points = scale * _SEARCHED
    errors = error_at(points)
    points, errors = points[~np.isnan(errors)], errors[~np.isnan(errors)]
    least = int(errors.argmin())
    if least in (0, len(points) - 1) or min(errors[0], errors[-1]) <= errors[least] * (1 + _ROUND_OFF):
        end = 0.0 if errors[0] <= errors[-1] else math.inf
        error = learner.settled_errors(*ends[end]).test.item()
        return math.nan if math.isnan(error) else end, error
    for _ in range(4):
        points = np.geomspace(points[max(least - 1, 0)], points[min(least + 1, len(points) - 1)], 17)
        errors = error_at(points)
        least = int(errors.argmin())
    return float(points[least]), float(errors[least])
