"""Neuron types of an uncentred network, whose layers are σ(σ_w W x + σ_b b) with σ as given.

Samples of squared norm q and common overlap ρ give a neuron the preactivations √(σ_w²ρ + σ_b²)·ζ + σ_w√(q - ρ)·ξ.
ζ is the same for every sample, so it is the neuron's type; ξ varies with the sample.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spectral_core.arrays import Floats
from spectral_core.errors import PrecisionError
from spectral_core.limit import solver
from spectral_core.limit.chain import Chain, build_chain
from spectral_core.model.activations import Activation
from spectral_core.model.inputs import Empirical, MarchenkoPastur
from spectral_core.model.network import Layer
from spectral_core.model.quadrature import gaussian_density

CDF_TOLERANCE = 1e-5
_LAST_TOLERANCE = 2e-4  # On the finest grid. ReLU layers narrower than n converge only as the spacing^1.5.
_SPACINGS = 0.4 / 2 ** np.arange(7)
_PROBES = np.concatenate([np.geomspace(1e-9, 0.1, 24, endpoint=False), np.geomspace(0.1, 100, 72)])

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
_XI_BREAKS = np.arange(-10.0, 11.0)
# Activations bend near 0, which a wide Gaussian sees as a kink.
_H_BREAKS = np.concatenate([[0.0], *(sign * 2.0 ** np.arange(-1, 5.5, 0.5) for sign in (1, -1))])


class Uncentred(NamedTuple):
    chain: Chain
    coarser: Chain | None  # With fewer types, rare ones too: what agrees between the two has settled.
    overlap: float


def uncentred_chain(inputs: MarchenkoPastur | Empirical, layers: Sequence[Layer]) -> Uncentred:
    """The CK of the last layer. The grid of types is refined until the cdf settles."""
    gammas, coefficients = np.array([layer.gamma for layer in layers]), np.append(np.zeros(len(layers)), 1)
    coarser, coarser_cdf, points, change = None, np.empty(0), np.empty(0), np.inf
    for level, spacing in enumerate(_SPACINGS):
        types, overlap, spread = [], 0.0, 1.0
        for layer in layers:
            weight_scale, bias_scale = layer.weight_scale, layer.bias_scale
            common, own = np.sqrt(weight_scale**2 * overlap + bias_scale**2), weight_scale * np.sqrt(spread)
            rows, overlap, spread = _layer(layer.activation, common, own, spacing, reach=5.7 + 0.1 * level)
            types.append(rows * [1, weight_scale**2, 1])
        chain = build_chain(inputs, gammas, types, coefficients)
        if all(len(rows) == 1 for rows in types):
            return Uncentred(chain, None, overlap)
        chain = dataclasses.replace(chain, faint_mass=CDF_TOLERANCE)
        if coarser is None:
            points = _PROBES * chain.mean * chain.unit
        cdf = solver.solve(chain, solver.just_above(points / chain.unit)).cdf
        if coarser is not None:
            change = np.abs(cdf - coarser_cdf).max()
            if change <= CDF_TOLERANCE:
                return Uncentred(chain, coarser, overlap)
            if spacing == _SPACINGS[-1] and change <= _LAST_TOLERANCE:
                return Uncentred(dataclasses.replace(chain, faint_mass=change), coarser, overlap)
        coarser, coarser_cdf = chain, cdf
    raise PrecisionError(
        f"the uncentred CK's cdf still moves by {change:.1g} on the finest grid of neuron types: the samples' overlap"
        f" has grown to {overlap / (overlap + spread):.4g} of their norm; use fewer or wider layers"
    )


def _layer(
    activation: Activation, common: float, own: float, spacing: float, reach: float
) -> tuple[Floats, float, float]:
    """Rows of (π, β / σ_w², ν), and the next layer's ρ and q - ρ."""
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
    rows = np.stack([shares[kept] / shares[kept].sum(), slope[kept] ** 2, noise[kept]], axis=1)
    overlap = float(shares @ mean**2)
    return rows, overlap if overlap > 1e-18 * spread else 0.0, spread
