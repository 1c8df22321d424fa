"""The errors of one finite kernel, on its training samples and on held-out ones."""

import math

import numpy as np
from numpy.typing import ArrayLike

from spectral_core.arrays import Floats, Matrix
from spectral_core.gram import Gram
from spectral_core.predictions.learning.curves import Errors, check_grid, label_columns


def measure_test_error(
    matrix: ArrayLike, y: ArrayLike, y_test: ArrayLike, ridges: ArrayLike, times: ArrayLike = math.inf
) -> Floats:
    """The mean squared error on held-out samples, of shape (ridges, times): the twin of `predict_test_error`.

    `matrix` is the kernel of the training samples followed by the held-out ones. Simulate them together, so that both
    go through the same network.
    """
    return MeasuredLearner(matrix, y, y_test).settled_errors(ridges, times).test


def measure_training_error(matrix: ArrayLike, y: ArrayLike, ridges: ArrayLike, times: ArrayLike = math.inf) -> Floats:
    """The mean squared error on the samples of the kernel `matrix`, of shape (ridges, times)."""
    return MeasuredLearner(matrix, y).settled_errors(ridges, times).training


class MeasuredLearner:
    """Without `y_test`, its test errors are NaN."""

    def __init__(self, matrix: ArrayLike, y: ArrayLike, y_test: ArrayLike | None = None) -> None:
        train = label_columns(y, "y")
        test = train[:0] if y_test is None else label_columns(y_test, "y_test")
        kernel, n = _checked_kernel(matrix, len(train), len(test)), len(train)
        if test.shape[1] != train.shape[1]:
            raise ValueError(f"y has {train.shape[1]} columns and y_test has {test.shape[1]}")
        self._values, vectors = Gram.of_matrix(kernel[:n, :n]).eigenpairs()
        if self._values[0] < 0:
            raise ValueError(f"the kernel must be positive semidefinite, but has the eigenvalue {self._values[0]:.3g}")
        self.scale = float(self._values.mean()) or 1.0
        self._parts, self._truth = vectors.T @ (train - train.mean(axis=0)), test - train.mean(axis=0)
        self._cross = kernel[n:, :n] @ vectors
        self._cross[:, self._values == 0] = 0  # No sample has a part in the null space, so this is round-off.

    def settled_errors(self, ridges: ArrayLike, times: ArrayLike) -> Errors:
        kappas, t = check_grid(ridges, times)
        test, training = np.full((2, len(kappas), len(t)), np.nan)
        values = self._values[:, None]
        for row, kappa in enumerate(kappas):
            rates = np.where(values > 0, values + kappa, 1.0)
            with np.errstate(over="ignore"):
                fitted, left = -np.expm1(-rates * t) / rates, (kappa + values * np.exp(-rates * t)) / rates
            training[row] = (self._parts**2).mean(axis=1) @ np.where(values > 0, left, 1) ** 2 / len(values)
            if len(self._truth):
                predictions = self._cross @ (fitted * self._parts.T[:, :, None])  # (output, sample, time)
                test[row] = ((predictions - self._truth.T[:, :, None]) ** 2).mean(axis=(0, 1))
        return Errors(test, training)


def _checked_kernel(matrix: ArrayLike, n: int, held_out: int) -> Matrix:
    kernel = Gram.of_matrix(matrix).data
    if len(kernel) != n + held_out:
        extra = f", then {held_out} held-out ones" if held_out else ""
        raise ValueError(f"matrix has {len(kernel)} rows, but the labels are for {n} training samples{extra}")
    if not np.isfinite(kernel).all() or np.abs(kernel[:n] - kernel[:, :n].T).max() > 1e-6 * np.abs(kernel).max():
        raise ValueError("matrix must be finite and symmetric")
    return kernel
