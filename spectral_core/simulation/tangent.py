"""The backward pass: the NTK by equations (53) and (54) of Fan and Wang, and appendix H.2 for k outputs.

    S_L = D_L ⊙ w / √d_L        S_{ℓ-1} = D_{ℓ-1} ⊙ σ_w W_ℓᵀS_ℓ / √d_{ℓ-1}
    K = τ_{L+1} I_k ⊗ G_L + Σ_ℓ τ_ℓ (S_ℓᵀS_ℓ) ⊙ (σ_w² G_{ℓ-1} + σ_b²)

D_ℓ holds the slopes σ′. S_ℓ is d_ℓ × kn: the n columns of output 1, then those of output 2, and so on.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from spectral_core.simulation import linalg
from spectral_core.simulation.gram import Gram, check_range
from spectral_core.simulation.layers import Draw, Layer, Network
from spectral_core.simulation.linalg import Matrix, Root
from spectral_core.simulation.plan import row_blocks
from spectral_core.simulation.threads import over_rows

# For each block of a layer's neurons: what arrives from above (rows × kn, free to overwrite), and their slopes.
_Signal = Iterator[tuple[Matrix, Matrix]]


def tangent_kernel(network: Network, grams: Sequence[Gram], layers: list[Layer], rates: Sequence[float]) -> Gram:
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
        if pulled is not None:
            if isinstance(layer.basis, Root):
                signal = _through_wide(layers[-1], layer.basis, pulled, linalg.square_root(products))
            else:
                signal = _through_explicit(layers[-1], pulled)
        _weigh(products, network, grams[layer.index - 1], rates[layer.index - 1])
        kernel += products
        del products
    check_range(kernel.diagonal(), "the NTK")
    return Gram(kernel, factored=False)


def _weigh(products: Matrix, network: Network, below: Gram, rate: float) -> None:
    """Multiply each n × n block of SᵀS, entry by entry, by τ(σ_w² G + σ_b²)."""
    n, k = network.plan.n, network.plan.outputs
    factor = (linalg.mirrored(below.upper()) if k > 1 else below.upper()) * (rate * network.weight_scale**2)
    if network.bias_scale:
        factor += rate * network.bias_scale**2
    blocks = products.reshape(k, n, k, n)
    blocks *= factor[:, None, :]


def _absorb(layer: Layer, signal: _Signal) -> tuple[Matrix, Matrix | None]:
    """Form S_ℓ block by block. Returns the upper triangle of SᵀS, and ZᵀS unless this is the first layer."""
    network = layer.network
    scale = (1.0 if layer.index == network.plan.depth else network.weight_scale) * layer.width**-0.5
    products = pulled = None
    for rows, (s, slopes) in zip(row_blocks(layer.width), signal, strict=True):
        _multiply_each_output(s, slopes)
        products = linalg.gram(s, scale=scale**2, add_to=products)
        if layer.index > 1:
            pulled = linalg.product(layer.weights[rows], s, transpose=True, scale=scale, add_to=pulled)
    assert products is not None
    return products, pulled


def _multiply_each_output(s: Matrix, slopes: Matrix) -> None:
    by_output = s.reshape(len(s), -1, slopes.shape[1])

    def multiply(rows: slice) -> None:
        by_output[rows] *= slopes[rows, None, :]

    over_rows(multiply, s.shape)


def _from_output(layer: Layer) -> _Signal:
    plan = layer.network.plan
    w = layer.network.gaussians(layer.index + 1, Draw.WEIGHTS, plan.outputs)
    for rows in row_blocks(layer.width):
        yield np.repeat(w[rows], plan.n, axis=1), layer.slopes(rows)


def _through_explicit(layer: Layer, pulled: Matrix) -> _Signal:
    """With Z = W, `pulled` is already WᵀS."""
    for rows in row_blocks(layer.width):
        yield pulled[rows], layer.slopes(rows)


def _through_wide(layer: Layer, root: Root, pulled: Matrix, signal_root: Root) -> _Signal:
    """Draw WᵀS for the wide layer above this one, given Z = WQ.

    The forward pass saw W only along the span of X = QR. The rest of W is independent of S, so WᵀS has the joint law
    of Q·ZᵀS + (I - QQᵀ)N, where N is a fresh Gaussian matrix times a square root C of SᵀS. With Q = XR⁻¹ that is

        WᵀS = N + X·R⁻¹(ZᵀS - R⁻ᵀXᵀN).

    This takes two passes over the neurons: one for XᵀN, and one for the sum.
    """
    fresh = layer.network.gaussians(layer.index + 1, Draw.COMPLEMENT, pulled.shape[1])
    overlap = np.zeros_like(pulled)
    for rows in row_blocks(layer.width):
        overlap = linalg.product(layer.features(rows), fresh[rows], transpose=True, add_to=overlap)
    pulled -= root.solve(signal_root.multiply(overlap), transpose=True)
    correction = root.solve(pulled)

    for rows in row_blocks(layer.width):
        features, slopes = layer.features_and_slopes(rows)
        yield linalg.product(features, correction, add_to=signal_root.multiply(fresh[rows])), slopes
