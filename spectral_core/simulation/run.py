"""Draw one network and give its kernels."""

import functools
from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from spectral_core.arrays import Matrix
from spectral_core.errors import NoLimitError
from spectral_core.model.network import Network
from spectral_core.model.settings import Activations, build_network
from spectral_core.model.surrogate import Surrogate, surrogate_of
from spectral_core.simulation.forward import forward
from spectral_core.simulation.kernel_sums import add_up
from spectral_core.simulation.result import Simulation
from spectral_core.simulation.strategy import KERNELS, choose_strategy
from spectral_core.simulation.tangent import signal_grams
from spectral_core.simulation.threads import borrow_threads
from spectral_core.simulation.whole_layers import both_passes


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
    weight_scale: ArrayLike = 1.0,
    bias_scale: ArrayLike = 0.0,
    readout_weight_scale: float | None = None,
    readout_bias_scale: float | None = None,
    skip: ArrayLike = 0.0,
    layer_norm: ArrayLike = False,
    parametrisation: str = "ntk",
    sampler: str = "auto",
) -> Simulation:
    """Draw one network with N(0, 1) weights and biases, and give its exact kernels.

    A layer is X_ℓ = √k X_{ℓ-1} + √(1 - k) σ(σ_w W_ℓ X_{ℓ-1} + σ_b b_ℓ) / √d_ℓ, then LayerNorm if it has one. The output
    is f = σ_w W_{L+1} X_L + σ_b b_{L+1}, with the readout's scales.

    Args:
        x: n samples by d₀ features, used as given. The limit laws assume norms near 1.
        widths: d₁, …, d_L.
        activation: a name, an `Activation`, or one for each layer.
        seed: decides the weights. The same seed gives the same ones for any `kernels` or `learning_rates`, and for
            either `dtype` unless float32 can't tell a wide layer's Gram matrix from a singular one.
        kernels: any of "ck", "ntk" and "surrogate"; by default all that the network has. "ntk" costs a backward pass,
            and so does the surrogate of most uncentred networks.
        learning_rates: τ₁, …, τ_{L+1}, which weigh the layers' terms in the NTK and the surrogate.
        outputs: how many. The NTK has n times as many rows.
        dtype: "float64", or "float32" for twice the speed and errors from 1e-6 of the largest eigenvalue, more if deep.
        normalize: whether σ is centred and scaled, as in the paper.
        weight_scale: σ_w, with `normalize=False`: one value, or one for each hidden layer.
        bias_scale: σ_b, likewise. The biases are trained, at their layer's learning rate.
        readout_weight_scale: the readout's σ_w. By default 1 in the "ntk" parametrisation, else the last layer's.
        readout_bias_scale: the readout's σ_b. By default 0 in the "ntk" parametrisation, else the last layer's.
        skip: k, from 0 to below 1. One value applies from the second layer on; a list starts with 0.
        layer_norm: whether a layer's output is centred over its neurons and scaled to norm 1. One value, or a list.
        parametrisation: "ntk" trains W and b. "standard" trains σ_w W / √fan_in and σ_b b, as libraries do, on the
            input √d₀·x. "he" and "pytorch" are "standard" with σ as it is, and the scales of those initialisations.
        sampler: "explicit" draws every weight matrix. "wide" avoids it wherever the layer below has more than n
            neurons, and "auto" wherever that saves time. All give networks of the same law. A network with a skip or
            LayerNorm is always explicit.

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
        readout_weight_scale=readout_weight_scale,
        readout_bias_scale=readout_bias_scale,
        skip=skip,
        layer_norm=layer_norm,
        parametrisation=parametrisation,
        d0=_checked_samples(x).shape[1],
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

    surrogate = None
    if kernels is None or "surrogate" in kernels:
        found = _surrogate_or_reason(network)
        if isinstance(found, Surrogate):
            surrogate = found
        elif kernels is not None:
            raise NoLimitError(f"this network has no surrogate, so ask for the kernels ck and ntk: {found}")
    if kernels is None:
        kernels = KERNELS if surrogate else ("ck", "ntk")
    e = surrogate.signals if surrogate else np.zeros(network.depth)
    n, d0 = samples.shape
    strategy = choose_strategy(n, d0, network, kernels, dtype, sampler, signals=bool(e.any()))

    # Every kernel is checked for overflow once formed, which names the layer.
    with np.errstate(over="ignore", invalid="ignore"), borrow_threads(strategy.threads_pay) as threads:
        columns = np.array(samples.T, strategy.dtype, order="C")
        if strategy.whole_layers:
            grams, signals = both_passes(columns, network, strategy, seed)
        else:
            grams, hidden = forward(columns, network, strategy, seed, threads)
            signals = signal_grams(network, hidden)
        del columns
        sums = add_up(network, grams, signals, e) if strategy.backward else None
    return Simulation(network, strategy.kernels, grams, surrogate, sums)


@functools.lru_cache(maxsize=16)
def _surrogate_or_reason(network: Network) -> Surrogate | str:
    """An uncentred layer takes milliseconds of quadrature, which a loop over seeds should pay only once."""
    try:
        return surrogate_of(network)
    except NoLimitError as error:
        return str(error)


def _checked_samples(x: ArrayLike) -> Matrix:
    samples = np.asarray(x)
    if samples.ndim != 2 or samples.size == 0:
        raise ValueError(f"x must be a matrix of n samples by d0 features, not of shape {samples.shape}")
    if samples.dtype.kind not in "biuf":
        raise ValueError(f"x must hold real numbers, not {samples.dtype}")
    if not (finite := np.isfinite(samples).all(axis=1)).all():
        raise ValueError(f"x has a NaN or an infinity in row {finite.argmin()}")
    return samples
