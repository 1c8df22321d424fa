"""The forward pass: X_ℓ = σ(σ_w W_ℓ X_{ℓ-1} + σ_b b_ℓ) / √d_ℓ, with neurons as rows and samples as columns.

A layer's preactivations are Z·B, with Z Gaussian. An explicit layer has Z = W and B = X_{ℓ-1}. A wide layer has
Z = WQ and B = R, where X_{ℓ-1} = QR, so it costs O(dn²) and W is never drawn. Z is drawn a block of rows at a time,
and again from its seed unless the plan keeps it, so memory doesn't grow with the width.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from spectral_core.arrays import Matrix
from spectral_core.model.activations import Activation
from spectral_core.simulation import blas, linalg
from spectral_core.simulation.arctan import apply_arctan
from spectral_core.simulation.gaussian import GaussianMatrix
from spectral_core.simulation.gram import Gram, check_range
from spectral_core.simulation.lanes import added, in_lanes
from spectral_core.simulation.linalg import Root
from spectral_core.simulation.plan import Plan
from spectral_core.simulation.threads import over_rows


class Draw(IntEnum):
    """Each layer has one random stream for each of these, so that no draw shifts another."""

    WEIGHTS = 0
    BIASES = 1
    COMPLEMENT = 2


@dataclass(frozen=True)
class RandomNetwork:
    """One random network: everything but its input."""

    plan: Plan
    activations: Sequence[Activation]
    seed: np.random.SeedSequence
    normalize: bool
    weight_scale: float
    bias_scale: float
    lanes: int

    def gaussians(self, layer: int, draw: Draw, columns: int) -> GaussianMatrix:
        """Layers count from 1. Layer L + 1 is the output."""
        return GaussianMatrix(self.seed, (layer, int(draw)), columns, self.plan.dtype)


class Layer:
    """A hidden layer. It gives any block of its neurons from memory if the plan keeps them, or else from the seed."""

    def __init__(self, network: RandomNetwork, index: int, basis: Matrix | Root) -> None:
        plan = network.plan
        self.network, self.index, self.width = network, index, plan.sizes[index]
        self.basis: Matrix | Root | None = basis
        self._z = network.gaussians(index, Draw.WEIGHTS, plan.n if plan.wide[index] else plan.sizes[index - 1])
        self._biases = network.gaussians(index, Draw.BIASES, 1) if network.bias_scale else None
        self._weights = np.empty((self.width, plan.sizes[index - 1]), plan.dtype) if plan.weights_kept[index] else None
        self._features: Matrix | None = None
        self._slopes: Matrix | None = None

    def run(self) -> tuple[Gram, Matrix | None]:
        """The first pass. Returns G_ℓ, and X_ℓ if the layer above needs it."""
        plan = self.network.plan
        kept, narrow = plan.kept[self.index], self.width < plan.n
        held = narrow or plan.feeds_explicit(self.index) or (kept and plan.feeds_wide(self.index))
        whole = np.empty((self.width, plan.n), plan.dtype) if held else None
        all_slopes = np.empty((self.width, plan.n * kept), plan.dtype)

        def run_lane(blocks: Iterable[slice]) -> Matrix | None:
            upper = None
            for rows in blocks:
                if self._weights is not None:
                    self._z.draw(rows, self._weights[rows])
                features = self._compute(rows, all_slopes[rows], None if whole is None else whole[rows])
                if not narrow:
                    upper = blas.gram(features, add_to=upper)
            return upper

        uppers = in_lanes(run_lane, self.width, self.network.lanes)
        if kept:
            self._slopes = all_slopes
            self._features = whole if plan.feeds_wide(self.index) else None
        if kept and not plan.wide[self.index]:
            # Nothing is computed again, so the layer below can be freed.
            self.basis = None
        if not narrow:
            return Gram(added(uppers, upper=True), factored=False), whole
        assert whole is not None
        return Gram(whole, factored=True), whole

    def weights(self, rows: slice) -> Matrix:
        """A block of Z."""
        return self._z[rows] if self._weights is None else self._weights[rows]

    def features(self, rows: slice) -> Matrix:
        """A block of X_ℓ."""
        if self._features is not None:
            return self._features[rows]
        return self._compute(rows, slopes=np.empty((rows.stop - rows.start, 0), self.network.plan.dtype))

    def slopes(self, rows: slice) -> Matrix:
        """A block of σ′."""
        return self.features_and_slopes(rows)[1] if self._slopes is None else self._slopes[rows]

    def features_and_slopes(self, rows: slice) -> tuple[Matrix, Matrix]:
        if self._features is not None and self._slopes is not None:
            return self._features[rows], self._slopes[rows]
        slopes = np.empty((rows.stop - rows.start, self.network.plan.n), self.network.plan.dtype)
        return self._compute(rows, slopes), slopes

    def _compute(self, rows: slice, slopes: Matrix, out: Matrix | None = None) -> Matrix:
        """A block of X_ℓ, in `out` if that is given. Fills `slopes`, which may have no columns."""
        network = self.network
        assert self.basis is not None
        if isinstance(self.basis, Root):
            h = self.basis.multiply(self._z.draw(rows, out))
        else:
            h = blas.product(self.weights(rows), self.basis, out=out)
        if network.weight_scale != 1:
            h *= network.weight_scale
        if self._biases is not None:
            h += network.bias_scale * self._biases[rows]
        over_rows(lambda part: self._activate(h[part], slopes[part]), h.shape)
        return h

    def _activate(self, h: Matrix, slopes: Matrix) -> None:
        sigma, normalize = self.network.activations[self.index - 1], self.network.normalize
        if sigma.function is np.arctan:
            gain = 1 / sigma.scale if normalize else 1.0
            apply_arctan(h.reshape(-1), slopes.reshape(-1), gain * self.width**-0.5, gain)
        else:
            sigma.apply(h, normalize=normalize, slopes=slopes if slopes.size else None)
            h *= self.width**-0.5


def forward(network: RandomNetwork, x: Matrix) -> tuple[list[Gram], list[Layer]]:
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
