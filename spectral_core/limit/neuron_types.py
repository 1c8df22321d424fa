"""What the equations see of a layer: the share π, slope β and noise ν of each type of its neurons.

Samples of squared norm q and common overlap ρ give a neuron the preactivations √(σ_w²ρ + σ_b²)·ζ + σ_w√(q - ρ)·ξ.
ζ is the same for every sample, so it is the neuron's type; ξ varies with the sample. A centred layer has one type.
"""

import numpy as np

from spectral_core.errors import PrecisionError
from spectral_core.limit.chain import NeuronTypes
from spectral_core.model.network import Layer
from spectral_core.model.quadrature import gaussian_density

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
_XI_BREAKS = np.arange(-10.0, 11.0)
# Activations bend near 0, which a wide Gaussian sees as a kink.
_H_BREAKS = np.concatenate([[0.0], *(sign * 2.0 ** np.arange(-1, 5.5, 0.5) for sign in (1, -1))])


def neuron_types(layer: Layer, overlap: float, spread: float, level: int) -> tuple[NeuronTypes, float, float]:
    """The types for samples with ρ = `overlap` and q - ρ = `spread`, then the layer's own ρ and q - ρ.

    Each `level` halves the grid of ζ, and reaches further into its tails.
    """
    activation, spacing, reach = layer.activation, 0.4 / 2**level, 5.7 + 0.1 * level
    if layer.normalize:
        return [(1.0, activation.b**2, activation.nonlinearity)], 0.0, 1.0
    common, own = np.sqrt(layer.weight_scale**2 * overlap + layer.bias_scale**2), layer.weight_scale * np.sqrt(spread)
    if not (1e-9 * common < own and 1e-50 < own < 1e50):
        raise PrecisionError(
            f"a layer's preactivations differ between samples by {own:.3g} about a common part of {common:.3g},"
            " which float64 can't follow; use fewer layers or another weight_scale"
        )
    # Centring leaves round-off in ρ where it should be 0.
    zeta = spacing * np.arange(-(8 // spacing), 8 // spacing + 1) if common > 1e-9 * own else np.zeros(1)
    shares = gaussian_density(zeta) / gaussian_density(zeta).sum()
    centres = common * zeta[:, None]

    bends = np.clip((np.append(_H_BREAKS, activation.kinks) - centres) / own, _XI_BREAKS[0], _XI_BREAKS[-1])
    breaks = np.sort(np.hstack([np.tile(_XI_BREAKS, (len(zeta), 1)), bends]))
    half = np.diff(breaks)[:, :, None] / 2
    xi = (breaks[:, :-1, None] + half * (1 + _NODES)).reshape(len(zeta), -1)
    weights = (half * _WEIGHTS).reshape(xi.shape) * gaussian_density(xi)
    weights /= weights.sum(axis=1, keepdims=True)

    values, slopes = activation.values_and_slopes(centres + own * xi)
    mean, slope = (weights * values).sum(axis=1), (weights * slopes).sum(axis=1)
    rest = values - mean[:, None] - own * slope[:, None] * xi
    noise = (weights * rest**2).sum(axis=1)
    spread = float(shares @ (noise + (own * slope) ** 2))
    # By Stein's identity the rest is orthogonal to ξ, if the quadrature is sound.
    if not shares @ np.abs((weights * rest * xi).sum(axis=1)) < 1e-6 * np.sqrt(spread):
        raise PrecisionError(f"{activation.name} can't be integrated at preactivations of size {own:.3g}")
    # A nonlinear neuron always adds rank, however far into its flat or linear range its type lies.
    noise = np.maximum(noise, 1e-24 * spread) if activation.nonlinearity else np.zeros(len(zeta))
    kept = np.abs(zeta) <= reach
    rows = np.stack([shares[kept] / shares[kept].sum(), slope[kept] ** 2 * layer.weight_scale**2, noise[kept]], axis=1)
    overlap = float(shares @ mean**2)
    return rows, overlap if overlap > 1e-18 * spread else 0.0, spread
