"""The one description of a network, which the solver, the simulators and training all take.

A hidden layer is X_ℓ = √k X_{ℓ-1} + √(1 - k) σ(σ_w W_ℓ X_{ℓ-1} + σ_b b_ℓ) / √d_ℓ, then LayerNorm if it has one. The
output is f = σ_w W_{L+1} X_L + σ_b b_{L+1}. Every W and b has N(0, 1) entries.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from spectral_core.model.activations import Activation


class Affine(NamedTuple):
    """The map σ_w W x + σ_b b, and how it is trained."""

    weight_scale: float = 1.0  # σ_w
    bias_scale: float = 0.0  # σ_b
    learning_rate: float = 1.0  # τ
    fan_in: float | None = None  # Given in the standard parametrisation, which trains σ_w W / √fan_in and σ_b b.

    @property
    def weight_gain(self) -> float:
        """The map adds (SᵀS) ⊙ (weight_gain·G + bias_gain) to the NTK: G is its input's Gram matrix, S = ∂f/∂h."""
        return self.learning_rate * (self.weight_scale * self.weight_scale if self.fan_in is None else self.fan_in)

    @property
    def bias_gain(self) -> float:
        return self.learning_rate * (self.bias_scale * self.bias_scale if self.fan_in is None else 1.0)


class Layer(NamedTuple):
    """One hidden layer. The limit reads its size from `gamma`, and a finite network from `width`."""

    activation: Activation
    gamma: float = math.nan  # n / d_ℓ
    width: int = 0  # d_ℓ
    affine: Affine = Affine()
    normalize: bool = True  # Whether σ is centred and scaled.
    skip: float = 0.0  # k, the share of its input that the layer keeps.
    layer_norm: bool = False  # Whether each sample's output is centred over the neurons and scaled to norm 1.


@dataclass(frozen=True)
class Network:
    """Hidden layers and a linear readout. `settings.build_network` checks a user's settings and makes one."""

    layers: tuple[Layer, ...]
    readout: Affine = Affine()  # noqa: RUF009
    outputs: int = 1

    @property
    def depth(self) -> int:
        return len(self.layers)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.width for layer in self.layers)

    @property
    def centred(self) -> bool:
        return all(layer.normalize for layer in self.layers)
