"""Draw one network and give its kernels."""

from collections.abc import Iterable, Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from spectral_core.arrays import Floats, Matrix
from spectral_core.errors import NoLimitError
from spectral_core.model.network import Activations, Network, build_network
from spectral_core.orthonormality import Orthonormality, measure_orthonormality
from spectral_core.simulation import linalg
from spectral_core.simulation.gram import Gram, check_range
from spectral_core.simulation.lanes import open_lanes
from spectral_core.simulation.layers import RandomNetwork, forward
from spectral_core.simulation.plan import KERNELS, make_plan
from spectral_core.simulation.tangent import tangent_kernel
from spectral_core.simulation.threads import borrow_threads, deal

# Sizes at which an eigensolve repays a thread of its own, and gains little from more.
_PAIRED_ORDERS = range(300, 1501)


class Simulation:
    """The kernels of one random network, as `simulate` returns them.

    A kernel is "ck", "ntk" or "surrogate". The CK takes a `layer` from 0 (the input's Gram matrix) to `depth`, the
    default. Eigenvalues are computed when first asked for.
    """

    def __init__(self, network: RandomNetwork, grams: list[Gram], ntk: Gram | None, surrogate: Floats) -> None:
        self.n = network.plan.n
        self.depth = network.plan.depth
        self.kernels = network.plan.kernels
        self._grams, self._ntk = grams, ntk
        self._surrogate: list[float] = surrogate.tolist()
        self._eigenvalues: dict[tuple[str, int], Floats] = {}

    def eigenvalues(self, kernel: str, layer: int | None = None, *, shifted: bool = False) -> Floats:
        """Ascending, as float64: n of them, or nk for the NTK of k outputs.

        `shifted` leaves out the surrogate's multiple of the identity, as `LimitLaw.shifted` does.
        """
        key = self._key(kernel, layer)
        if key not in self._eigenvalues:
            self._solve(key)
        return self._eigenvalues[key] + (0.0 if shifted else self._shift(kernel))

    def matrix(self, kernel: str, layer: int | None = None) -> Matrix:
        """A copy of the n × n matrix. The NTK of k outputs is nk × nk: row i·n + α is output i on sample α."""
        matrix = linalg.mirrored(self._unshifted(*self._key(kernel, layer)).upper())
        np.fill_diagonal(matrix, matrix.diagonal() + self._shift(kernel))
        return matrix

    def top_eigenvectors(self, kernel: str, count: int, layer: int | None = None) -> tuple[Floats, Floats]:
        """The `count` largest eigenvalues, descending, and unit eigenvectors as columns, largest entry positive."""
        gram = self._unshifted(*self._key(kernel, layer))
        if not isinstance(count, Integral) or not 0 <= int(count) <= gram.order:
            raise ValueError(f"count must be an integer from 0 to {gram.order}, not {count!r}")
        if count == 0:
            return np.empty(0), np.empty((gram.order, 0))
        values, vectors = (part.astype(np.float64) for part in gram.top_eigenpairs(count))
        signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])
        return values + self._shift(kernel), vectors * signs

    def orthonormality(self, layer: int | None = None) -> Orthonormality:
        """How near to orthonormal the samples are at a layer."""
        _, layer = self._key("ck", layer)
        gram = self._grams[layer]
        return measure_orthonormality(gram.diagonal(), gram.off_diagonal(), float(self.eigenvalues("ck", layer)[-1]))

    def _solve(self, key: tuple[str, int]) -> None:
        """The CK and the NTK, if both were asked for, are solved side by side where that is quicker than in turn."""
        pair = [("ck", self.depth), ("ntk", self.depth)]

        def pays(_: int) -> bool:
            if key not in pair or any(other[0] not in self.kernels or other in self._eigenvalues for other in pair):
                return False
            ck, ntk = (len(self._unshifted(*other).data) for other in pair)
            return ck == ntk and ck in _PAIRED_ORDERS

        def solve(keys: Iterable[tuple[str, int]]) -> None:
            self._eigenvalues.update({each: self._unshifted(*each).eigenvalues() for each in keys})

        with borrow_threads(pays) as threads:
            keys = pair if threads > 1 else [key]
            deal(solve, keys, len(keys))

    def _key(self, kernel: str, layer: int | None) -> tuple[str, int]:
        if kernel not in KERNELS:
            raise ValueError(f"kernel must be one of {', '.join(KERNELS)}, not {kernel!r}")
        # The forward pass always runs, so the CK is always there.
        if kernel != "ck" and kernel not in self.kernels:
            raise ValueError(f"the {kernel} was not simulated: kernels={list(self.kernels)}")
        if layer is None:
            return kernel, self.depth
        if kernel != "ck" and layer != self.depth:
            raise ValueError(f"the {kernel} belongs to the last layer, {self.depth}, not to layer {layer!r}")
        if not isinstance(layer, Integral) or not 0 <= int(layer) <= self.depth:
            raise ValueError(f"layer must be an integer from 0 to {self.depth}, not {layer!r}")
        return kernel, int(layer)

    def _shift(self, kernel: str) -> float:
        return self._surrogate[0] if kernel == "surrogate" else 0.0

    def _unshifted(self, kernel: str, layer: int) -> Gram:
        """The kernel less its multiple of the identity, which in a deep network would swamp the rest."""
        if kernel == "ck":
            return self._grams[layer]
        if kernel == "ntk":
            assert self._ntk is not None
            return self._ntk
        total = np.zeros((self.n, self.n), self._grams[0].data.dtype)
        for coefficient, gram in zip(self._surrogate[1:], self._grams, strict=True):
            if coefficient:
                total += coefficient * gram.upper()
        check_range(total.diagonal(), "the surrogate")
        return Gram(total, factored=False)


def simulate(
    x: ArrayLike,
    widths: Sequence[int],
    activation: Activations,
    seed: int | np.random.SeedSequence = 0,
    *,
    kernels: Sequence[str] | None = None,
    learning_rates: ArrayLike | None = None,
    outputs: int = 1,
    dtype: DTypeLike = "float64",
    normalize: bool = True,
    weight_scale: float = 1.0,
    bias_scale: float = 0.0,
    sampler: str = "auto",
) -> Simulation:
    """Draw the network X_ℓ = σ(σ_w W_ℓ X_{ℓ-1} + σ_b b_ℓ) / √d_ℓ, f = W_{L+1} X_L, with N(0, 1) weights and biases.

    Args:
        x: n samples by d₀ features, used as given. The limit laws assume norms near 1.
        widths: d₁, …, d_L.
        activation: a name, an `Activation`, or one for each layer.
        seed: decides the network. The same seed gives the same network for any `kernels` or `learning_rates`, and
            for either `dtype` unless float32 can't tell a wide layer's Gram matrix from a singular one.
        kernels: any of "ck", "ntk" and "surrogate"; by default all that the network has. Only "ntk" costs a
            backward pass.
        learning_rates: τ₁, …, τ_{L+1}, which weigh the layers' terms in the NTK and the surrogate.
        outputs: k. The NTK is nk × nk.
        dtype: "float64", or "float32" for twice the speed and errors from 1e-6 of the largest eigenvalue, more if deep.
        normalize: whether σ is centred and scaled, as in the paper.
        weight_scale: σ_w, with `normalize=False`.
        bias_scale: σ_b, likewise. The biases are trained, at their layer's learning rate.
        sampler: "explicit" draws every weight matrix. "wide" avoids it wherever the layer below has more than n
            neurons, and "auto" wherever that saves time. All give networks of the same law.

    >>> x = np.random.default_rng(0).normal(size=(100, 50)) / np.sqrt(50)
    >>> run = simulate(x, widths=[200, 200], activation="tanh", seed=0)
    >>> run.eigenvalues("ntk").shape
    (100,)
    """
    network = build_network(
        activation,
        widths=widths,
        learning_rates=learning_rates,
        outputs=outputs,
        normalize=normalize,
        weight_scale=weight_scale,
        bias_scale=bias_scale,
    )
    return simulate_network(x, network, seed, kernels=kernels, dtype=dtype, sampler=sampler)


def simulate_network(
    x: ArrayLike,
    network: Network,
    seed: int | np.random.SeedSequence,
    *,
    kernels: Sequence[str] | None = None,
    dtype: DTypeLike = "float64",
    sampler: str = "auto",
) -> Simulation:
    """`simulate`, for a network that is described already."""
    samples = _checked_samples(x)
    if not isinstance(seed, np.random.SeedSequence):
        if not isinstance(seed, Integral) or int(seed) < 0:
            raise ValueError(f"seed must be an integer of 0 or more, or a SeedSequence, not {seed!r}")
        seed = np.random.SeedSequence(int(seed))

    if kernels is None:
        kernels = KERNELS if network.centred else ("ck", "ntk")
    plan = make_plan(samples.shape[0], samples.shape[1], network.widths, kernels, network.outputs, dtype, sampler)
    if "surrogate" in plan.kernels and not network.centred:
        raise NoLimitError("an uncentred network has no surrogate NTK: ask for the kernels ck and ntk")
    rates = [*(layer.learning_rate for layer in network.layers), network.output_rate]
    activations, first = [layer.activation for layer in network.layers], network.layers[0]

    # Every kernel is checked for overflow once formed, which names the layer.
    with np.errstate(over="ignore", invalid="ignore"), open_lanes(plan) as lanes:
        drawn = RandomNetwork(plan, activations, seed, first.normalize, first.weight_scale, first.bias_scale, lanes)
        grams, layers = forward(drawn, np.array(samples.T, dtype=plan.dtype, order="C"))
        ntk = tangent_kernel(drawn, grams, layers, rates) if "ntk" in plan.kernels else None
    return Simulation(drawn, grams, ntk, network.surrogate_coefficients())


def _checked_samples(x: ArrayLike) -> Matrix:
    samples = np.asarray(x)
    if samples.ndim != 2 or samples.size == 0:
        raise ValueError(f"x must be a matrix of n samples by d0 features, not of shape {samples.shape}")
    if samples.dtype.kind not in "biuf":
        raise ValueError(f"x must hold real numbers, not {samples.dtype}")
    if not (finite := np.isfinite(samples).all(axis=1)).all():
        raise ValueError(f"x has a NaN or an infinity in row {finite.argmin()}")
    return samples
