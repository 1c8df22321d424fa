"""Whether a finite network keeps its samples' norms where the limit law assumes them.

A layer of width d maps a sample's squared norm q to the mean of d squares σ(h)², with h ~ N(0, σ_w² q + σ_b²). So the
variance v of log q follows

    v_ℓ = χ² v_{ℓ-1} + κ / d_ℓ        χ = d log Eσ(h)² / d log q        κ = Var σ(h)² / (Eσ(h)²)²

It stays near κ / d for χ < 1 (tanh), grows with the depth for χ = 1 (ReLU), and grows exponentially for χ > 1 (GELU).
"""

import functools
import math

import numpy as np

from spectral_core.model.activations import Activation
from spectral_core.model.network import Network

_LARGEST_DRIFT = 0.2  # Of √v. docs/limits.md has the simulations behind it.
_LEAST_GROWTH = 3.5  # Of v over one layer's part. Below this a network is merely narrow.

# Three digits are enough, so a plain grid serves at kinks too.
_XI = np.linspace(-8, 8, 2001)
_WEIGHTS = np.exp(-(_XI**2) / 2) / np.exp(-(_XI**2) / 2).sum()


def norm_warning(network: Network) -> str:
    """One sentence if the samples' norms drift so far that the limit law misleads, and otherwise ""."""
    drift, growth = norm_drift(network)
    if drift < _LARGEST_DRIFT or growth < _LEAST_GROWTH:
        return ""
    size = f"about {100 * drift:.0f}%" if drift < 1 else "more than their own size"
    return (
        f"the samples' norms are unstable from layer to layer at this depth and width (their squares vary by {size}),"
        " so the limit law misleads"
    )


def norm_drift(network: Network) -> tuple[float, float]:
    """√v at its largest, and that v over the most that one layer adds. The inputs' norms are taken as exactly 1."""
    q, v, largest, most_added = 1.0, 0.0, 0.0, 0.0
    for layer in network.layers:
        if not layer.width:
            raise ValueError("the drift of the norms depends on the widths, and this network has none")
        signal = layer.affine.weight_scale**2 * q
        variance = signal + layer.affine.bias_scale**2
        rounded = variance if layer.normalize else float(f"{variance:.3g}")  # So that layers share their constants.
        q, slope, kappa = _norm_map(layer.activation, layer.normalize, rounded)
        if not math.isfinite(kappa):  # The norms have left float64, which the law and the simulation both refuse.
            break
        v = (slope * signal / variance) ** 2 * v + kappa / layer.width
        largest, most_added = max(largest, v), max(most_added, kappa / layer.width)
    return math.sqrt(largest), largest / most_added if most_added else 0.0


@functools.lru_cache(maxsize=16_384)
def _norm_map(activation: Activation, normalize: bool, variance: float) -> tuple[float, float, float]:
    """Eσ(h)², the slope of its logarithm in log Var h, and κ."""
    values = math.sqrt(variance) * _XI
    with np.errstate(all="ignore"):
        activation.apply(values, normalize)
        q = _WEIGHTS @ values**2
        relative = values**2 / q
        slope, kappa = _WEIGHTS @ (relative * (_XI**2 - 1)) / 2, _WEIGHTS @ (relative - 1) ** 2
    return 1.0 if normalize else float(q), float(slope), float(kappa)
