"""The forward pass: X_ℓ = σ(σ_w W_ℓ X_{ℓ-1} + σ_b b_ℓ) / √d_ℓ, with neurons as rows and samples as columns.

A layer's preactivations are Z·B, with Z Gaussian. An explicit layer has Z = W and B = X_{ℓ-1}. A wide layer has
Z = WQ and B = R, where X_{ℓ-1} = QR, so it costs O(dn²) and W is never drawn. Z is drawn a block of rows at a time,
and again from its seed whenever it is needed, so memory doesn't grow with the width.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from spectral_core.activations import Activation
from spectral_core.simulation import linalg
from spectral_core.simulation.arctan import apply_arctan
from spectral_core.simulation.gaussian import GaussianMatrix
from spectral_core.simulation.gram import Gram, check_range
from spectral_core.simulation.linalg import Matrix, Root
from spectral_core.simulation.plan import Plan, row_blocks
from spectral_core.simulation.threads import over_rows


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

    def gaussians(self, layer: int, draw: Draw, columns: int) -> GaussianMatrix:
        """Layers count from 1. Layer L + 1 is the output."""
        return GaussianMatrix(self.seed, (layer, int(draw)), columns, self.plan.dtype)


class Layer:
    """A hidden layer. It gives any block of its neurons from memory if the plan keeps them, or else from the seed."""

    def __init__(self, network: Network, index: int, basis: Matrix | Root) -> None:
        plan = network.plan
        self.network, self.index, self.width = network, index, plan.sizes[index]
        self.basis: Matrix | Root | None = basis
        self.weights = network.gaussians(index, Draw.WEIGHTS, plan.n if plan.wide[index] else plan.sizes[index - 1])
        self._biases = network.gaussians(index, Draw.BIASES, 1) if network.bias_scale else None
        self._features: dict[int, Matrix] = {}
        self._slopes: dict[int, Matrix] = {}

    def run(self) -> tuple[Gram, Matrix | None]:
        """The first pass. Returns G_ℓ, and X_ℓ if the layer above needs it."""
        plan = self.network.plan
        kept, narrow = plan.kept[self.index], self.width < plan.n
        whole = np.empty((self.width, plan.n), plan.dtype) if narrow or plan.feeds_explicit(self.index) else None
        upper = None
        for rows in row_blocks(self.width):
            features, slopes = self._compute(rows, with_slopes=kept)
            if kept:
                self._slopes[rows.start] = slopes
            if kept and plan.feeds_wide(self.index):
                self._features[rows.start] = features
            if whole is not None:
                whole[rows] = features
            if not narrow:
                upper = linalg.gram(features, add_to=upper)
        if kept and not plan.wide[self.index]:
            # Nothing is computed again, so the layer below can be freed.
            self.basis = None
        if upper is not None:
            return Gram(upper, factored=False), whole
        assert whole is not None
        return Gram(whole, factored=True), whole

    def features(self, rows: slice) -> Matrix:
        """A block of X_ℓ."""
        return self._features[rows.start] if self._features else self._compute(rows, with_slopes=False)[0]

    def slopes(self, rows: slice) -> Matrix:
        """A block of σ′."""
        return self._slopes[rows.start] if self._slopes else self._compute(rows, with_slopes=True)[1]

    def features_and_slopes(self, rows: slice) -> tuple[Matrix, Matrix]:
        if self._features:
            return self._features[rows.start], self._slopes[rows.start]
        return self._compute(rows, with_slopes=True)

    def _compute(self, rows: slice, with_slopes: bool) -> tuple[Matrix, Matrix]:
        """Without `with_slopes`, the slopes have no columns."""
        network, z = self.network, self.weights[rows]
        assert self.basis is not None
        h = self.basis.multiply(z) if isinstance(self.basis, Root) else linalg.product(z, self.basis)
        if network.weight_scale != 1:
            h *= network.weight_scale
        if self._biases is not None:
            h += network.bias_scale * self._biases[rows]
        slopes = np.empty((len(h), network.plan.n * with_slopes), h.dtype)
        over_rows(lambda part: self._activate(h[part], slopes[part]), h.shape)
        return h, slopes

    def _activate(self, h: Matrix, slopes: Matrix) -> None:
        sigma, normalize = self.network.activations[self.index - 1], self.network.normalize
        if sigma.function is np.arctan:
            gain = 1 / sigma.scale if normalize else 1.0
            apply_arctan(h.reshape(-1), slopes.reshape(-1), gain * self.width**-0.5, gain)
        else:
            sigma.apply(h, normalize=normalize, slopes=slopes if slopes.size else None)
            h *= self.width**-0.5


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
        gram, below = layer.run()
        check_range(gram.diagonal(), f"the CK of layer {index}")
        grams.append(gram)
        if "ntk" in plan.kernels:
            layers.append(layer)
    return grams, layers
