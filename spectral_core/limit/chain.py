"""A kernel c₀G₀ + … + c_L G_L as a chain of layers on top of a list of atoms."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spectral_core.arrays import Floats
from spectral_core.limit.inputs import Empirical, MarchenkoPastur

_POINT_MASS = Empirical([1.0])
_TIE = 1e-14  # Ranks this close are equal: 1/3 + 1/3 + 1/3 is 1.

NeuronTypes = Sequence[Sequence[float]] | Floats
"""One row for each type of neuron in a layer: its share π, slope β and noise ν."""


@dataclass(frozen=True, eq=False)
class Chain:
    """Level 0 is `base`, and layer k turns level k into level k + 1.

    Coefficients are divided by `unit`, a power of two, so that the spectrum is of order 1 and no rounding enters.
    """

    base: Empirical
    gammas: Floats  # (layer,)
    coefficients: Floats  # (level,)
    types: Floats  # (type, 3): every layer's rows of (π, β, ν), end to end.
    first_type: Any  # (layer + 1,) integers: where each layer's rows start.
    input_level: int  # Independent samples are a layer of their own, so their G₀ is level 1.
    unit: float
    mean: float

    @property
    def depth(self) -> int:
        return len(self.gammas)

    def layer_types(self, layer: int) -> Floats:
        return self.types[self.first_type[layer] : self.first_type[layer + 1]]

    @functools.cached_property
    def arrays(self) -> tuple[Any, ...]:
        """What the compiled solver reads: (layers, atoms)."""
        tree = self.base._tree
        atoms = np.stack([tree.points, tree.weights, self.coefficients[0] * tree.points])
        return (self.gammas, self.coefficients, self.types, self.first_type), (atoms, tree.boxes, tree.links)

    @functools.cached_property
    def rank_excess(self) -> dict[float, float]:
        """For each place where an atom can stand, the share of dimensions that no layer reaches.

        A positive excess is an atom. An excess of exactly 0 is a hard edge, where the density is infinite.
        """
        noise_rank = signal_rank = 0.0
        for layer in reversed(range(self.depth)):
            share, slope, noise = self.layer_types(layer).T
            rank = share.sum() / self.gammas[layer]
            signal_rank = rank if self.coefficients[layer + 1] else min(signal_rank, rank)
            if noise.any():
                noise_rank, signal_rank = noise_rank + signal_rank, 0.0
            elif not slope.any():
                signal_rank = 0.0
        values, masses = self.base.eigenvalues, self.base.weights
        if self.coefficients[0]:
            places, excess = self.coefficients[0] * values + 0.0, masses - noise_rank - signal_rank * (values != 0)
        else:
            places, excess = np.zeros(1), np.array([1 - noise_rank - min(signal_rank, masses[values != 0].sum())])
        excess[np.abs(excess) < _TIE] = 0
        return dict(sorted(zip(places[excess >= 0].tolist(), excess[excess >= 0].tolist(), strict=True)))


def build_chain(
    inputs: MarchenkoPastur | Empirical, gammas: Floats, types: Sequence[NeuronTypes], coefficients: Floats
) -> Chain:
    """`coefficients` are c₀, …, c_L. Layers above the last one that counts are dropped."""
    depth = int(np.flatnonzero(coefficients).max(initial=0))
    gammas, layers, coefficients = gammas[:depth], list(types[:depth]), coefficients[: depth + 1]
    if isinstance(inputs, MarchenkoPastur):
        covariance = inputs.covariance or _POINT_MASS
        rows = np.stack([covariance.weights, covariance.eigenvalues, np.zeros(len(covariance.weights))], axis=1)
        layers.insert(0, rows[covariance.eigenvalues > 0])
        gammas, coefficients = np.append(float(inputs.gamma), gammas), np.append(0.0, coefficients)
    base = _POINT_MASS if isinstance(inputs, MarchenkoPastur) else inputs
    first_type = np.cumsum([0, *map(len, layers)], dtype=np.int64)
    all_types = np.concatenate([np.empty((0, 3)), *layers])
    means = [float(base.weights @ base.eigenvalues)]
    for slope, noise in np.add.reduceat(all_types[:, :1] * all_types[:, 1:], first_type[:-1]).tolist():
        means.append(noise + slope * means[-1])
    unit = math.ldexp(1, math.frexp(np.abs(coefficients) @ means)[1])
    scaled = coefficients / unit
    return Chain(base, gammas.copy(), scaled, all_types, first_type, len(gammas) - depth, unit, float(scaled @ means))
