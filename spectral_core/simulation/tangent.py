"""The backward pass: the NTK by equations (53) and (54) of Fan and Wang, and appendix H.2 for k outputs.

    S_L = D_L ⊙ w / √d_L        S_{ℓ-1} = D_{ℓ-1} ⊙ σ_w W_ℓᵀS_ℓ / √d_{ℓ-1}
    K = τ_{L+1} I_k ⊗ G_L + Σ_ℓ τ_ℓ (S_ℓᵀS_ℓ) ⊙ (σ_w² G_{ℓ-1} + σ_b²)

D_ℓ holds the slopes σ′. S_ℓ is d_ℓ × kn: the n columns of output 1, then those of output 2, and so on.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from spectral_core.arrays import Matrix
from spectral_core.simulation import blas, linalg
from spectral_core.simulation.compiled import compiled
from spectral_core.simulation.gram import Gram, check_range
from spectral_core.simulation.lanes import added, in_lanes
from spectral_core.simulation.layers import Draw, Layer, RandomNetwork
from spectral_core.simulation.linalg import Root
from spectral_core.simulation.threads import over_rows

# Gives, for a block of a layer's neurons, what arrives from above (rows × kn, free to overwrite) and their slopes.
_Signal = Callable[[slice], tuple[Matrix, Matrix]]


def tangent_kernel(network: RandomNetwork, grams: Sequence[Gram], layers: list[Layer], rates: Sequence[float]) -> Gram:
    """The kn × kn NTK. Empties `layers` on the way down, to free their memory."""
    n, k, dtype = network.plan.n, network.plan.outputs, network.plan.dtype
    kernel = np.zeros((k * n, k * n), dtype)
    for start in range(0, k * n, n):
        np.multiply(grams[-1].upper(), rates[-1], out=kernel[start : start + n, start : start + n])

    signal = _from_output(layers[-1])
    while layers:
        layer = layers.pop()
        products, pulled = _absorb(layer, signal)
        check_range(products.diagonal(), f"the gradient at layer {layer.index}")
        root = layer.basis if pulled and isinstance(layer.basis, Root) else None
        roots = None if root is None else (root, linalg.square_root(products))
        _add_layer(kernel, products, network, grams[layer.index - 1], rates[layer.index - 1])
        # Free these before a wide layer's signal makes its first pass.
        del products, signal, layer
        if roots is not None:
            signal = _through_wide(layers[-1], added(pulled), *roots)
        elif pulled:
            signal = _through_explicit(layers[-1], pulled)
        del pulled, roots
    check_range(kernel.diagonal(), "the NTK")
    return Gram(kernel, factored=False)


def _add_layer(kernel: Matrix, products: Matrix, network: RandomNetwork, below: Gram, rate: float) -> None:
    """Add each n × n block of SᵀS, multiplied entry by entry by τ(σ_w² G + σ_b²)."""
    gram = linalg.mirrored(below.upper()) if network.plan.outputs > 1 else below.upper()
    _add_weighted(kernel, products, gram, rate * network.weight_scale**2, rate * network.bias_scale**2)


@compiled
def _add_weighted(kernel: Matrix, products: Matrix, gram: Matrix, gain: float, offset: float) -> None:
    n = len(gram)
    for i in range(len(kernel)):
        for start in range(i - i % n, len(kernel), n):
            first = max(i - start, 0)
            total, term = kernel[i, start + first : start + n], products[i, start + first : start + n]
            weights = gram[i % n, first:]
            for j in range(len(weights)):
                total[j] += term[j] * (gain * weights[j] + offset)


def _absorb(layer: Layer, signal: _Signal) -> tuple[Matrix, list[Matrix]]:
    """Form S_ℓ block by block. Returns the upper triangle of SᵀS and, above layer 1, each lane's term of ZᵀS."""
    network = layer.network
    scale = (1.0 if layer.index == network.plan.depth else network.weight_scale) * layer.width**-0.5

    def absorb_lane(blocks: Iterable[slice]) -> tuple[Matrix | None, Matrix | None]:
        products = pulled = None
        for rows in blocks:
            s, slopes = signal(rows)
            _multiply_each_output(s, slopes)
            products = blas.gram(s, scale=scale**2, add_to=products)
            if layer.index > 1:
                pulled = blas.product(layer.weights(rows), s, transpose=True, scale=scale, add_to=pulled)
        return products, pulled

    sums = in_lanes(absorb_lane, layer.width, network.lanes)
    total = added((products for products, _ in sums), upper=True)
    return total, [pulled for _, pulled in sums if pulled is not None]


def _multiply_each_output(s: Matrix, slopes: Matrix) -> None:
    by_output = s.reshape(len(s), -1, slopes.shape[1])

    def multiply(rows: slice) -> None:
        by_output[rows] *= slopes[rows, None, :]

    over_rows(multiply, s.shape)


def _from_output(layer: Layer) -> _Signal:
    plan = layer.network.plan
    w = layer.network.gaussians(layer.index + 1, Draw.WEIGHTS, plan.outputs)
    return lambda rows: (np.repeat(w[rows], plan.n, axis=1), layer.slopes(rows))


def _through_explicit(layer: Layer, pulled: list[Matrix]) -> _Signal:
    """With Z = W, the terms in `pulled` already add up to WᵀS."""
    return lambda rows: (added(term[rows] for term in pulled), layer.slopes(rows))


def _through_wide(layer: Layer, pulled: Matrix, root: Root, signal_root: Root) -> _Signal:
    """Draw WᵀS for the wide layer above this one, given Z = WQ.

    The forward pass saw W only along the span of X = QR. The rest of W is independent of S, so WᵀS has the joint law
    of Q·ZᵀS + (I - QQᵀ)N, where N is a fresh Gaussian matrix times a square root C of SᵀS. With Q = XR⁻¹ that is

        WᵀS = N + X·R⁻¹(ZᵀS - R⁻ᵀXᵀN).

    This takes two passes over the neurons: one for XᵀN, and one for the sum.
    """
    fresh = layer.network.gaussians(layer.index + 1, Draw.COMPLEMENT, pulled.shape[1])

    def overlap_lane(blocks: Iterable[slice]) -> Matrix | None:
        overlap = None
        for rows in blocks:
            overlap = blas.product(layer.features(rows), fresh[rows], transpose=True, add_to=overlap)
        return overlap

    overlap = added(in_lanes(overlap_lane, layer.width, layer.network.lanes))
    pulled -= root.solve(signal_root.multiply(overlap), transpose=True)
    correction = root.solve(pulled)

    def signal(rows: slice) -> tuple[Matrix, Matrix]:
        features, slopes = layer.features_and_slopes(rows)
        return blas.product(features, correction, add_to=signal_root.multiply(fresh[rows])), slopes

    return signal
