"""What the equations see of a layer: the share π, slope β and noise ν of each type of its neurons.

Samples of squared norm q and common overlap ρ give a neuron the preactivations √(σ_w²ρ + σ_b²)·ζ + σ_w√(q - ρ)·ξ.
ζ is the same for every sample, so it is the neuron's type; ξ varies with the sample. A centred layer has one type.
"""

import math

import numpy as np

from spectral_core.arrays import Floats
from spectral_core.errors import PrecisionError
from spectral_core.limit.chain import NeuronTypes
from spectral_core.model.activations import Activation
from spectral_core.model.network import Layer
from spectral_core.model.quadrature import gaussian_density

LEAST_NOISE = 1e-24  # Of a layer's q - ρ. A nonlinear neuron adds rank however flat or linear its range is.

_REACH = 10  # Of ζ and ξ, in standard deviations.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
# A second rule, to judge the first. Its outer nodes are all but at a panel's ends, so that no kink hides there.
_END_NODES = np.concatenate([[-1 + 1e-9], np.polynomial.Legendre.basis(11).deriv().roots(), [1 - 1e-9]])
_END_WEIGHTS = np.linalg.solve(np.polynomial.legendre.legvander(_END_NODES, 11).T, 2 * np.eye(12)[0])
_XI_BREAKS = np.arange(-_REACH, _REACH + 1.0)
# Activations bend near 0, which a wide Gaussian sees as a kink.
_H_BREAKS = np.concatenate([[0.0], *(sign * 2.0 ** np.arange(-1, 5.5, 0.5) for sign in (1, -1))])
# Grids through ζ = 0 would all alias a periodic activation alike, and so agree on a wrong law. With this offset, the
# low harmonics that a grid shares with the next coarser one have phases whose cosines differ by a third or more.
_OFFSET = 0.23
_MOST_PANELS, _MOST_TYPES, _MOST_NODES, _NODES_AT_ONCE = 5000, 30_000, 50_000_000, 30_000


def neuron_types(layer: Layer, overlap: float, spread: float, level: int) -> tuple[NeuronTypes, float, float]:
    """The types for samples with ρ = `overlap` and q - ρ = `spread`, then the layer's own ρ and q - ρ.

    Each `level` halves the grid of ζ, and reaches further into its tails.
    """
    activation = layer.activation
    if layer.normalize:
        return [(1.0, activation.b**2, activation.nonlinearity)], 0.0, 1.0
    common = math.hypot(layer.affine.weight_scale * math.sqrt(overlap), layer.affine.bias_scale)
    own = layer.affine.weight_scale * math.sqrt(spread)
    if not (1e-9 * common < own and 1e-50 < own < 1e50):
        raise PrecisionError(
            f"a layer's preactivations differ between samples by {own:.3g} about a common part of {common:.3g},"
            " which float64 can't follow; use fewer layers or another weight_scale"
        )
    breaks, finest, line = _scan(activation, math.hypot(common, own))
    if line:
        intercept, slope = line
        return (
            [(1.0, (slope * layer.affine.weight_scale) ** 2, 0.0)],
            intercept**2 + (slope * common) ** 2,
            (slope * own) ** 2,
        )

    zeta = np.zeros(1)
    if common > 1e-9 * own:  # Centring leaves round-off in ρ where it should be 0.
        # Types must lie closer than the activation's finest feature, which the average over ξ widens to `own`.
        spacing = min(0.4, 2 * max(own, finest) / common) / 2**level
        if _MOST_TYPES * spacing < 2 * _REACH:
            raise PrecisionError(
                f"a layer's preactivations have a common part {common / own:.3g} times their difference between"
                " samples, which needs too many neuron types; use fewer layers or a smaller bias_scale"
            )
        zeta = spacing * (np.arange(-(_REACH // spacing), _REACH // spacing) + _OFFSET)
    shares = gaussian_density(zeta) / gaussian_density(zeta).sum()
    mean, slope, noise, stein = _averages_over_xi(activation, breaks, common * zeta, own)
    overlap, spread = float(shares @ mean**2), float(shares @ (noise + (own * slope) ** 2))
    if not shares @ np.abs(stein) < 1e-6 * math.sqrt(spread):
        raise _too_rough(activation, own)
    kept = np.abs(zeta) <= 5.6 + 0.2 * level
    columns = [
        shares / shares[kept].sum(),
        (slope * layer.affine.weight_scale) ** 2,
        np.maximum(noise, LEAST_NOISE * spread),
    ]
    return np.stack(columns, axis=1)[kept], overlap if overlap > 1e-18 * spread else 0.0, spread


def _scan(activation: Activation, size: float) -> tuple[Floats, float, tuple[float, float] | None]:
    """Look at f wherever preactivations of this size reach, since its constants tell only of those of size 1.

    Returns the ends of panels on which f is smooth, the width of its finest feature, and its intercept and slope if
    it is a line.
    """

    def integrals(low: Floats, high: Floats, nodes: Floats, weights: Floats) -> Floats:
        half = (high - low)[:, None] / 2
        h = low[:, None] + half * (1 + nodes)
        values, slopes = _values_and_slopes(activation, h)
        with np.errstate(over="ignore", invalid="ignore"):
            integrands = np.stack([values**2, slopes**2, slopes]) * (half * gaussian_density(h / size))
        return np.asarray(integrands @ weights)

    known = np.append(_H_BREAKS, activation.kinks)
    breaks: Floats = np.union1d(size * np.arange(-12, 13), known[np.abs(known) < 12 * size])
    low, high, finest = breaks[:-1], breaks[1:], 0.0 if activation.kinks else 0.5
    whole = integrals(low, high, _NODES, _WEIGHTS)
    totals = np.abs(whole).sum(axis=1, keepdims=True)
    if not (np.abs(whole[:, np.abs(low + high) > 18 * size]) <= 1e-8 * totals).all() or not np.isfinite(totals).all():
        raise PrecisionError(f"at preactivations of size {size:.3g}, {activation.name} is set by their far tails")
    values, slopes = _values_and_slopes(activation, np.append(0, low + 0.4 * (high - low)))
    straight = not activation.nonlinearity and bool((slopes == slopes[0]).all()) and slopes[0]
    while True:
        rough = (np.abs(whole - integrals(low, high, _END_NODES, _END_WEIGHTS)) > 1e-11 * totals).any(axis=0)
        if not rough.any():
            return breaks, finest, (float(values[0]), float(slopes[0])) if straight else None
        low, high, straight = low[rough], high[rough], False
        middle, finest = (low + high) / 2, min(finest, (high - low).min() / 16)
        breaks, low, high = np.union1d(breaks, middle), np.append(low, middle), np.append(middle, high)
        if len(breaks) + len(low) > _MOST_PANELS or not (low < high).all():
            raise _too_rough(activation, size)
        whole = integrals(low, high, _NODES, _WEIGHTS)


def _averages_over_xi(activation: Activation, breaks: Floats, centres: Floats, own: float) -> Floats:
    """For h = centre + own·ξ: Ef, Ef′, ν, and a number that Stein's identity makes 0 if the quadrature is sound."""
    first, last = np.searchsorted(breaks, [centres - _REACH * own, centres + _REACH * own])
    nearby = breaks[np.minimum(first[:, None] + np.arange((last - first).max()), len(breaks) - 1)]
    count = len(centres) * (nearby.shape[1] + len(_XI_BREAKS)) * len(_NODES)
    if count > _MOST_NODES:
        raise _too_rough(activation, own)
    parts = []
    for rows in np.array_split(np.arange(len(centres)), min(len(centres), 1 + count // _NODES_AT_ONCE)):
        bends = np.clip((nearby[rows] - centres[rows, None]) / own, -_REACH, _REACH)
        ends = np.sort(np.hstack([np.tile(_XI_BREAKS, (len(rows), 1)), bends]))
        half = np.diff(ends)[:, :, None] / 2
        xi = (ends[:, :-1, None] + half * (1 + _NODES)).reshape(len(rows), -1)
        weights = (half * _WEIGHTS).reshape(xi.shape) * gaussian_density(xi)
        weights /= weights.sum(axis=1, keepdims=True)
        values, slopes = _values_and_slopes(activation, centres[rows, None] + own * xi)
        mean, slope = np.vecdot(weights, values), np.vecdot(weights, slopes)
        rest = values - mean[:, None] - own * slope[:, None] * xi
        parts.append([mean, slope, np.vecdot(weights * rest, rest), np.vecdot(weights * rest, xi)])
    return np.concatenate(parts, axis=1)


def _values_and_slopes(activation: Activation, h: Floats) -> tuple[Floats, Floats]:
    # A formula such as 1 / (1 + exp(-h)) overflows harmlessly; a value that isn't finite is refused.
    with np.errstate(all="ignore"):
        return activation.values_and_slopes(h)


def _too_rough(activation: Activation, size: float) -> PrecisionError:
    return PrecisionError(f"{activation.name} can't be integrated at preactivations of size {size:.3g}")
