"""The one description of a network, which the solver, the simulators and training all take.

A hidden layer is X_ℓ = σ(σ_w W_ℓ X_{ℓ-1} + σ_b b_ℓ) / √d_ℓ, and the output is f = W_{L+1} X_L.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spectral_core.arrays import Floats, finite_vector, real_number
from spectral_core.model.activations import Activation

Activations = str | Activation | Sequence[str | Activation]


class Layer(NamedTuple):
    """One hidden layer. The limit reads its size from `gamma`, and a finite network from `width`."""

    activation: Activation
    gamma: float = math.nan  # n / d_ℓ
    width: int = 0  # d_ℓ
    learning_rate: float = 1.0  # τ_ℓ
    normalize: bool = True  # Whether σ is centred and scaled.
    weight_scale: float = 1.0  # σ_w
    bias_scale: float = 0.0  # σ_b


@dataclass(frozen=True)
class Network:
    """Hidden layers and a linear output. `build_network` checks the settings and makes one."""

    layers: tuple[Layer, ...]
    output_rate: float = 1.0  # τ_{L+1}
    outputs: int = 1  # k

    @property
    def depth(self) -> int:
        return len(self.layers)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.width for layer in self.layers)

    @property
    def centred(self) -> bool:
        return all(layer.normalize for layer in self.layers)

    def surrogate_coefficients(self) -> Floats:
        """(c₋₁, c₀, …, c_L) of Lemma 3.5: c_ℓ = τ_{ℓ+1} q_ℓ and c₋₁ = Σ τ_{ℓ+1} (r_ℓ - q_ℓ)."""
        shift, q, r_minus_q, downwards = 0.0, 1.0, 0.0, [self.output_rate]
        for layer in reversed(self.layers):
            sigma = layer.activation
            q, r_minus_q = sigma.b**2 * q, sigma.a * r_minus_q + sigma.slope_variance * q
            downwards.append(layer.learning_rate * q)
            if layer.learning_rate:  # r may have overflowed.
                shift += layer.learning_rate * r_minus_q
        return np.array([shift, *reversed(downwards)])


def build_network(
    activation: Activations,
    *,
    gammas: ArrayLike | None = None,
    widths: Sequence[int] | None = None,
    learning_rates: ArrayLike | None = None,
    outputs: int = 1,
    normalize: bool = True,
    weight_scale: float = 1.0,
    bias_scale: float = 0.0,
) -> Network:
    """The network that the keywords of `limit_spectrum` and `simulate` describe. Give `gammas`, `widths` or both."""
    if gammas is None or widths is not None:
        if widths is None or np.ndim(widths) != 1 or len(widths) == 0:
            raise ValueError(f"widths must list the width of each layer, such as [1000, 1000], not {widths!r}")
        widths = [positive_integer(width, "each width") for width in widths]
    ratios = [math.nan] * len(widths or ()) if gammas is None else finite_vector(gammas, "gammas").tolist()
    depth = len(ratios)
    activations = _activations(activation, depth)
    *rates, output_rate = _learning_rates(learning_rates, depth)
    _check_scales(normalize, weight_scale, bias_scale)
    shared = bool(normalize), float(weight_scale), float(bias_scale)
    own = zip(activations, ratios, widths or [0] * depth, rates, strict=True)
    return Network(tuple(Layer(*each, *shared) for each in own), output_rate, positive_integer(outputs, "outputs"))


def positive_integer(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return int(value)


def _activations(activation: Activations, depth: int) -> list[Activation]:
    if isinstance(activation, str | Activation) or not isinstance(activation, Collection):
        return [_resolve(activation)] * depth
    if len(activation) != depth:
        raise ValueError(f"activation must be one for all layers or {depth}, one for each; got {len(activation)}")
    return [_resolve(entry) for entry in activation]


def _resolve(activation: object) -> Activation:
    if isinstance(activation, str):
        return Activation.named(activation)
    if isinstance(activation, Activation):
        return activation
    raise ValueError(f"an activation is a name or an Activation(f, derivative), got {activation!r}")


def _learning_rates(rates: ArrayLike | None, depth: int) -> list[float]:
    """τ₁, …, τ_{L+1}: one for each hidden layer, then the output layer's."""
    if rates is None:
        return [1.0] * (depth + 1)
    tau: list[float] = finite_vector(rates, "learning_rates").tolist()
    if len(tau) != depth + 1:
        raise ValueError(
            f"learning_rates needs {depth + 1} entries, for {depth} hidden layers and the output; got {len(tau)}"
        )
    if min(tau) < 0 or not any(tau):
        raise ValueError(f"learning_rates must be 0 or more, and not all 0; got {tau}")
    return tau


def _check_scales(normalize: bool, weight_scale: float, bias_scale: float) -> None:
    weight_scale, bias_scale = real_number(weight_scale, "weight_scale"), real_number(bias_scale, "bias_scale")
    if np.ndim(normalize) or normalize not in (True, False):
        raise ValueError(f"normalize must be True or False, got {normalize!r}")
    if not (0 < weight_scale < math.inf and 0 <= bias_scale < math.inf):
        raise ValueError(f"weight_scale must be above 0 and bias_scale 0 or more; got {weight_scale} and {bias_scale}")
    if normalize and (weight_scale, bias_scale) != (1, 0):
        raise ValueError("weight_scale and bias_scale need normalize=False: a centred network has scales 1 and 0")
