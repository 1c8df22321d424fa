"""A distribution function as a piecewise cubic."""

import numpy as np

from spectral_core.arrays import Floats
from spectral_core.limit.survey import NO_MASS


class Spline:
    """Through ascending `ends`, where it has these values and slopes. A repeated end is a jump.

    A cell is straight if a slope is NaN.
    """

    def __init__(self, ends: Floats, values: Floats, slopes: Floats) -> None:
        cell = np.flatnonzero(np.diff(ends) > 0)
        width = ends[cell + 1] - ends[cell]
        secant = (values[cell + 1] - values[cell]) / width
        straight = np.isnan(slopes[cell] + slopes[cell + 1]) | (width < 1e-30) | (secant * width < NO_MASS)
        first, last = np.where(straight, secant, slopes[cell]), np.where(straight, secant, slopes[cell + 1])
        bend = np.where(straight, 0, first + last - 2 * secant) / width
        self.coefficients = np.array([bend / width, (secant - first) / width - bend, first, values[cell]])
        self.x = np.append(ends[cell], ends[-1])

    def quantiles(self, q: Floats) -> Floats:
        cell = np.maximum(np.searchsorted(self.coefficients[3], q) - 1, 0)
        cubic, square, linear, start = self.coefficients[:, cell]
        width, t = self.x[cell + 1] - self.x[cell], np.zeros(len(q))
        for _ in range(5):
            miss = ((cubic * t + square) * t + linear) * t + start - q
            slope = (3 * cubic * t + 2 * square) * t + linear
            t = np.clip(t - miss / np.maximum(slope, 1e-200), 0, width)
        return np.asarray(self.x[cell] + t)

    def integral(self, x: Floats) -> Floats:
        """From the first end to each x, which must lie between the ends."""

        def within(coefficients: Floats, t: Floats) -> Floats:
            cubic, square, linear, start = coefficients
            return np.asarray((((cubic / 4 * t + square / 3) * t + linear / 2) * t + start) * t)

        before = np.cumsum(np.append(0, within(self.coefficients, np.diff(self.x))))
        cell = np.searchsorted(self.x[:-1], x, side="right") - 1
        return np.asarray(before[cell] + within(self.coefficients[:, cell], x - self.x[cell]))
