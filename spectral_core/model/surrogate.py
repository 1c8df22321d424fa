"""The sum of Gram matrices that has the NTK's limit law: Lemma 3.5, and its kin for other networks."""

from typing import NamedTuple

import numpy as np

from spectral_core.arrays import Floats
from spectral_core.errors import NoLimitError
from spectral_core.model.network import Network


class Surrogate(NamedTuple):
    """shift·I + Σ c_ℓ G_ℓ + Σ e_ℓ T_ℓ + a semicircular noise. T_ℓ = S_ℓᵀS_ℓ, with S_ℓ = ∂f/∂h_ℓ."""

    shift: float  # c₋₁
    grams: Floats  # c₀, …, c_L
    signals: Floats  # e₁, …, e_L, which are 0 unless samples overlap or biases are trained.
    variance: float = 0.0  # The noise's. Only a finite network has any.


def surrogate_of(network: Network) -> Surrogate:
    """The limit's coefficients. Raises NoLimitError, with the reason, for a network that has none."""
    if not network.centred or any(layer.affine.bias_gain for layer in network.layers):
        raise NoLimitError("no limit law is known for the NTK of an uncentred network; only its CK has one")
    # The signal from above has the squared norm r, and the overlap q between samples.
    shift, q, r_minus_q = 0.0, network.readout.weight_scale**2, 0.0
    downwards = [network.readout.weight_gain]
    for layer in reversed(network.layers):
        sigma, k, gain = layer.activation, layer.skip, layer.affine.weight_gain
        own_q, own_rest = (1 - k) * sigma.b**2 * q, (1 - k) * (sigma.a * r_minus_q + sigma.slope_variance * q)
        downwards.append(gain * own_q)
        if gain:  # r may have overflowed.
            shift += gain * own_rest
        q, r_minus_q = k * q + own_q, (k * r_minus_q if k else 0.0) + own_rest
    return Surrogate(shift, np.array(downwards[::-1]), np.zeros(network.depth))
