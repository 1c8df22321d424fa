"""A grid with its long axes thinned out, from which the whole is checked and estimated quickly."""

import math
from itertools import product

import numpy as np
from numpy.typing import NDArray

from spectral_workflows.grid.expand import Combinations

_MOST_COMBINATIONS = 10_000


class Sample:
    """Evenly spaced entries of each factor, the first and last among them. A small grid is its own sample.

    Each entry of a factor is represented by the nearest of these, and so each combination by one of the sample's.
    """

    def __init__(self, combinations: Combinations) -> None:
        #: How many entries each factor has, in the grid and in the sample.
        self.sizes = [factor.size for factor in combinations.factors]
        self.shape = list(self.sizes)
        # Seeds decide neither a cost nor a refusal, unless a rule names them, so one can stand for all.
        ruled = {name for rule in (*combinations.grid.excluded, *combinations.grid.simulated) for name in rule}
        if combinations.count > _MOST_COMBINATIONS and "seed" not in ruled:
            self.shape = [1 if list(factor.axes) == ["seed"] else factor.size for factor in combinations.factors]
        while math.prod(self.shape) > _MOST_COMBINATIONS:
            longest = self.shape.index(max(self.shape))
            self.shape[longest] = self.shape[longest] * 3 // 4
        self.is_whole = self.shape == self.sizes
        offsets = [
            [(size - 1) * place // max(1, kept - 1) * math.prod(self.sizes[axis + 1 :]) for place in range(kept)]
            for axis, (size, kept) in enumerate(zip(self.sizes, self.shape, strict=True))
        ]
        #: In the grid's order. None stands for a combination that gives no cell.
        self.cells = [combinations.cell(sum(choice)) for choice in product(*offsets)]

    def weights(self, factors: slice = slice(None)) -> NDArray[np.int64]:
        """How many combinations of those factors each of the sample's combinations of them represents."""
        weights = np.ones(1, np.int64)
        for size, kept in zip(self.sizes[factors], self.shape[factors], strict=True):
            # The least entry that rounds to each place.
            starts = -(-(2 * np.arange(1, kept) - 1) * (size - 1) // max(1, 2 * (kept - 1)))
            weights = np.outer(weights, np.diff([0, *starts, size])).ravel()
        return weights

    def places(self, numbers: NDArray[np.int64], factors: slice = slice(None)) -> NDArray[np.int64]:
        """For combinations of those factors, by number, the numbers of the sample's that represent them."""
        places, stride = np.zeros_like(numbers), 1
        for size, kept in zip(reversed(self.sizes[factors]), reversed(self.shape[factors]), strict=True):
            numbers, entries = np.divmod(numbers, size)
            places += stride * ((2 * entries * (kept - 1) + size - 1) // (2 * (size - 1)))
            stride *= kept
        return places
