"""The paper's network and kernels, written out with every weight matrix in memory.

This is the statement of what `simulate` computes, and its oracle in the tests. It keeps to the array API standard, so
the arrays may come from any library that follows it, and stay on their device. Inside, as in the paper, neurons are
rows and samples are columns.

>>> from spectral_core.model.settings import build_network
>>> rng, network = np.random.default_rng(0), build_network("tanh", widths=[30, 20], outputs=2)
>>> found = kernels(rng.normal(size=(5, 9)) / 3, network, draw_weights(network, 9, rng.standard_normal))
>>> found.ck[-1].shape, found.ntk.shape
((5, 5), (10, 10))
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from spectral_core.model.activations import Activation
from spectral_core.model.network import Layer, Network
from spectral_core.model.surrogate import surrogate_of

Array = Any
# f(h) and f′(h) for an activation f, before centring and scaling.
Evaluate = Callable[[Activation, Array], tuple[Array, Array]]
# From ∂f/∂X_ℓ to S_ℓ = ∂f/∂h_ℓ and ∂f/∂X_{ℓ-1}. Each is outputs × neurons × samples.
Backward = Callable[[Array], tuple[Array, Array]]


class Weights(NamedTuple):
    hidden: list[tuple[Array, Array]]  # W_ℓ (d_ℓ × d_{ℓ-1}) and b_ℓ (d_ℓ × 1)
    output: Array  # W_{L+1} (k × d_L)


class Kernels(NamedTuple):
    ck: list[Array]  # G₀, …, G_L (n × n)
    ntk: Array  # kn × kn: row i·n + α is output i on sample α
    surrogate: Array | None  # n × n; an uncentred network has none


def draw_weights(network: Network, d0: int, normal: Callable[[tuple[int, int]], Array]) -> Weights:
    """`normal(shape)` gives a new matrix of N(0, 1) entries."""
    sizes = [d0, *network.widths]
    hidden = [(normal((width, below)), normal((width, 1))) for below, width in pairwise(sizes)]
    return Weights(hidden, normal((network.outputs, sizes[-1])))


def evaluate_in_numpy(activation: Activation, h: Array) -> tuple[Array, Array]:
    """An `Activation` acts on NumPy arrays, so h goes to the CPU and back."""
    xp, on_cpu = h.__array_namespace__(), np.from_dlpack(h, device="cpu").astype(np.float64)
    values, slopes = (xp.asarray(a, dtype=h.dtype, device=h.device) for a in activation.values_and_slopes(on_cpu))
    return values, slopes


def apply_layer(layer: Layer, w: Array, b: Array, x: Array, evaluate: Evaluate) -> tuple[Array, Backward]:
    """X_ℓ = σ(h_ℓ) / √d_ℓ with h_ℓ = σ_w W_ℓ X_{ℓ-1} + σ_b b_ℓ, and the chain rule through it: equation (54)."""
    sigma = layer.activation
    values, slopes = evaluate(sigma, layer.affine.weight_scale * (w @ x) + layer.affine.bias_scale * b)
    if layer.normalize:
        values, slopes = (values - sigma.mean) / sigma.scale, slopes / sigma.scale

    def backward(gradient: Array) -> tuple[Array, Array]:
        s = gradient * slopes / layer.width**0.5
        return s, layer.affine.weight_scale * (w.T @ s)

    return values / layer.width**0.5, backward


def kernels(x: Array, network: Network, weights: Weights, evaluate: Evaluate = evaluate_in_numpy) -> Kernels:
    """The kernels of f = W_{L+1} X_L on x, which is n samples by d₀ features."""
    xp, n, k = x.__array_namespace__(), x.shape[0], network.outputs

    def identity(order: int) -> Array:
        return xp.eye(order, dtype=x.dtype, device=x.device)

    features, ck, backwards = x.T, [x @ x.T], []
    for layer, (w, b) in zip(network.layers, weights.hidden, strict=True):
        features, backward = apply_layer(layer, w, b, features, evaluate)
        ck.append(features.T @ features)
        backwards.append(backward)

    # Equation (53) and appendix H.2. Block (i, j) is δ_ij τ_{L+1} G_L + Σ τ_ℓ (S_ℓⁱᵀS_ℓʲ) ⊙ (σ_w² G_{ℓ-1} + σ_b²).
    blocks = network.readout.weight_gain * identity(k)[:, :, None, None] * ck[-1]
    gradient = xp.broadcast_to(weights.output[:, :, None], (k, *features.shape))
    for layer, backward, below in reversed(list(zip(network.layers, backwards, ck[:-1], strict=True))):
        s, gradient = backward(gradient)
        products = s.mT[:, None, ...] @ s[None, ...]
        blocks = blocks + layer.affine.learning_rate * products * (
            layer.affine.weight_scale**2 * below + layer.affine.bias_scale**2
        )
    ntk = xp.reshape(xp.permute_dims(blocks, (0, 2, 1, 3)), (k * n, k * n))

    if not network.centred:
        return Kernels(ck, ntk, None)
    # Lemma 3.5: c₋₁ I + Σ c_ℓ G_ℓ.
    surrogate = surrogate_of(network)
    terms = zip([surrogate.shift, *surrogate.grams.tolist()], [identity(n), *ck], strict=True)
    return Kernels(ck, ntk, sum(c * matrix for c, matrix in terms))
