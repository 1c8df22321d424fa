"""Per-layer settings that the solver and the simulator share."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from spectral_core.activations import Activation
from spectral_core.arrays import Floats, finite_vector

Activations = str | Activation | Sequence[str | Activation]


def layer_activations(activation: Activations, depth: int) -> tuple[Activation, ...]:
    """One `Activation` for each hidden layer."""
    if isinstance(activation, str | Activation) or callable(activation):
        return (_resolve(activation),) * depth
    if len(activation) != depth:
        raise ValueError(f"activation must be one for all layers or {depth}, one for each; got {len(activation)}")
    return tuple(_resolve(entry) for entry in activation)


def _resolve(activation: object) -> Activation:
    if isinstance(activation, str):
        return Activation.named(activation)
    if isinstance(activation, Activation):
        return activation
    raise ValueError(f"an activation is a name or an Activation(f, derivative), got {activation!r}")


def layer_learning_rates(rates: ArrayLike | None, depth: int) -> Floats:
    """τ₁, …, τ_{L+1}: one for each hidden layer, then the output layer's."""
    if rates is None:
        return np.ones(depth + 1)
    tau = finite_vector(rates, "learning_rates")
    if len(tau) != depth + 1:
        raise ValueError(
            f"learning_rates needs {depth + 1} entries, for {depth} hidden layers and the output; got {len(tau)}"
        )
    if (tau < 0).any() or not tau.any():
        raise ValueError(f"learning_rates must be 0 or more, and not all 0; got {tau.tolist()}")
    return tau


def check_scales(normalize: bool, weight_scale: float, bias_scale: float) -> None:
    if normalize not in (True, False):
        raise ValueError(f"normalize must be True or False, got {normalize!r}")
    if not (0 < weight_scale < math.inf and 0 <= bias_scale < math.inf):
        raise ValueError(f"weight_scale must be above 0 and bias_scale 0 or more; got {weight_scale} and {bias_scale}")
    if normalize and (weight_scale, bias_scale) != (1, 0):
        raise ValueError("weight_scale and bias_scale need normalize=False: a centred network has scales 1 and 0")


def surrogate_coefficients(activations: Sequence[Activation], rates: Floats) -> Floats:
    """(c₋₁, c₀, …, c_L) of Lemma 3.5: c_ℓ = τ_{ℓ+1} q_ℓ and c₋₁ = Σ τ_{ℓ+1} (r_ℓ - q_ℓ)."""
    tau = rates.tolist()
    coefficients = [0.0, *tau]
    q, r_minus_q = 1.0, 0.0
    for layer in reversed(range(len(activations))):
        sigma = activations[layer]
        q, r_minus_q = sigma.b**2 * q, sigma.a * r_minus_q + sigma.slope_variance * q
        coefficients[layer + 1] *= q
        if tau[layer]:
            coefficients[0] += tau[layer] * r_minus_q
    return np.array(coefficients)
