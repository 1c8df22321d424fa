"""The forward pass: X_ℓ = σ(σ_w W_ℓ X_{ℓ-1} + σ_b b_ℓ) / √d_ℓ, with neurons as rows and samples as columns.

A layer's preactivations are Z·B, with Z Gaussian. An explicit layer has Z = W and B = X_{ℓ-1}. A wide layer has
Z = WQ and B = R, where X_{ℓ-1} = QR, so it costs O(dn²) and W is never drawn. Z is drawn a block of rows at a time,
and again from its seed whenever it is needed, so memory doesn't grow with the width.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from spectral_core.activations import Activation
from spectral_core.simulation import linalg
from spectral_core.simulation.arctan import apply_arctan
from spectral_core.simulation.gaussian import GaussianStream
from spectral_core.simulation.gram import Gram, check_range
from spectral_core.simulation.linalg import Matrix, Root
from spectral_core.simulation.plan import Plan, row_blocks


class Draw(IntEnum):
    """Each layer has one random stream for each of these, so that no draw shifts another."""

    WEIGHTS = 0
    BIASES = 1
    COMPLEMENT = 2


@dataclass(frozen=True)
class Network:
    """One random network: everything but its input."""

    plan: Plan
    activations: Sequence[Activation]
    seed: np.random.SeedSequence
    normalize: bool
    weight_scale: float
    bias_scale: float

    def stream(self, layer: int, draw: Draw) -> GaussianStream:
        """Layers count from 1. Layer L + 1 is the output."""
        return GaussianStream(self.seed, layer, int(draw))


@dataclass
class Layer:
    """A hidden layer that can give its features X_ℓ and slopes σ′ by blocks of neurons, as often as asked."""

    network: Network
    index: int
    basis: Matrix | Root
    features: Matrix | None = field(default=None, init=False)
    slopes: Matrix | None = field(default=None, init=False)

    @property
    def width(self) -> int:
        return self.network.plan.sizes[self.index]

    def weights(self) -> Iterator[Matrix]:
        """The blocks of Z."""
        plan = self.network.plan
        stream = self.network.stream(self.index, Draw.WEIGHTS)
        columns = plan.n if plan.wide[self.index] else plan.sizes[self.index - 1]
        for rows in row_blocks(self.width):
            yield stream.draw(rows.stop - rows.start, columns, plan.dtype)

    def compute(self, slopes: Matrix | bool) -> Iterator[tuple[Matrix, Matrix | None]]:
        """The blocks of X_ℓ, and of σ′ if `slopes` is true or is the array to put them in."""
        network = self.network
        biases = network.stream(self.index, Draw.BIASES) if network.bias_scale else None
        for rows, z in zip(row_blocks(self.width), self.weights(), strict=True):
            h = self.basis.multiply(z) if isinstance(self.basis, Root) else linalg.product(z, self.basis)
            if network.weight_scale != 1:
                h *= network.weight_scale
            if biases:
                h += network.bias_scale * biases.draw(len(h), 1, h.dtype)
            block = (np.empty_like(h) if slopes else None) if isinstance(slopes, bool) else slopes[rows]
            self._activate(h, block)
            yield h, block

    def _activate(self, h: Matrix, slopes: Matrix | None) -> None:
        sigma, normalize = self.network.activations[self.index - 1], self.network.normalize
        if sigma.function is np.arctan:
            gain = 1 / sigma.scale if normalize else 1.0
            flat_slopes = np.empty(0, h.dtype) if slopes is None else slopes.reshape(-1)
            apply_arctan(h.reshape(-1), flat_slopes, gain * self.width**-0.5, gain)
        else:
            sigma.apply(h, normalize=normalize, slopes=slopes)
            h *= self.width**-0.5

    def recall(self, slopes: bool) -> Iterator[tuple[Matrix | None, Matrix | None]]:
        """What `compute` gives, from memory where it was kept. X_ℓ may be None unless a wide layer is above."""
        if self.slopes is None:
            return self.compute(slopes)
        features, kept = self.features, self.slopes
        return ((None if features is None else features[rows], kept[rows]) for rows in row_blocks(self.width))


def forward(network: Network, x: Matrix) -> tuple[list[Gram], list[Layer]]:
    """G₀..G_L for the samples in the columns of x, and the hidden layers if a backward pass is to follow."""
    plan = network.plan
    grams = [Gram.of_features(x)]
    check_range(grams[0].diagonal(), "the input's Gram matrix")
    layers: list[Layer] = []
    below: Matrix | None = x
    for index in range(1, plan.depth + 1):
        basis = linalg.square_root(grams[-1].upper()) if plan.wide[index] else below
        assert basis is not None
        layer = Layer(network, index, basis)
        grams.append(_run_layer(layer))
        check_range(grams[-1].diagonal(), f"the CK of layer {index}")
        below = layer.features
        if not plan.feeds_wide(index):
            layer.features = None
        if "ntk" in plan.kernels:
            # A layer whose slopes are kept is not computed again, so the features below it can go.
            if plan.kept[index] and not plan.wide[index]:
                layer.basis = np.empty((0, plan.n), plan.dtype)
            layers.append(layer)
    return grams, layers


def _run_layer(layer: Layer) -> Gram:
    plan, index = layer.network.plan, layer.index
    shape, narrow = (layer.width, plan.n), layer.width < plan.n
    if plan.kept[index]:
        layer.slopes = np.empty(shape, plan.dtype)
    if narrow or plan.feeds_explicit(index) or (plan.kept[index] and plan.feeds_wide(index)):
        layer.features = np.empty(shape, plan.dtype)

    upper = None
    blocks = layer.compute(False if layer.slopes is None else layer.slopes)
    for rows, (features, _) in zip(row_blocks(layer.width), blocks, strict=True):
        if layer.features is not None:
            layer.features[rows] = features
        if not narrow:
            upper = linalg.gram(features, add_to=upper)
    if upper is not None:
        return Gram(upper, factored=False)
    assert layer.features is not None
    return Gram(layer.features, factored=True)
