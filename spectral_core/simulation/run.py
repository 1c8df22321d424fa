"""Draw one network and give its kernels."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from spectral_core.arrays import Matrix
from spectral_core.errors import NoLimitError
from spectral_core.model.network import Network
from spectral_core.model.settings import Activations, build_network
from spectral_core.model.surrogate import surrogate_of
from spectral_core.simulation.forward import forward
from spectral_core.simulation.kernel_sums import tangent_kernel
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

    if kernels is None:
        kernels = KERNELS if network.centred else ("ck", "ntk")
    n, d0 = samples.shape
    strategy = choose_strategy(n, d0, network, kernels, dtype, sampler)
    if "surrogate" in strategy.kernels and not network.centred:
        raise NoLimitError("an uncentred network has no surrogate NTK: ask for the kernels ck and ntk")

    # Every kernel is checked for overflow once formed, which names the layer.
    with np.errstate(over="ignore", invalid="ignore"), borrow_threads(strategy.threads_pay) as threads:
        columns = np.array(samples.T, strategy.dtype, order="C")
        if strategy.whole_layers:
            grams, signals = both_passes(columns, network, strategy, seed)
        else:
            grams, hidden = forward(columns, network, strategy, seed, threads)
            signals = signal_grams(network, hidden)
        del columns
        ntk = tangent_kernel(network, grams, signals) if strategy.backward else None
    surrogate = surrogate_of(network) if network.centred else None
    return Simulation(
        strategy.kernels, grams, ntk, np.append(surrogate.shift, surrogate.grams) if surrogate else np.zeros(0)
    )


def _checked_samples(x: ArrayLike) -> Matrix:
    samples = np.asarray(x)
    if samples.ndim != 2 or samples.size == 0:
        raise ValueError(f"x must be a matrix of n samples by d0 features, not of shape {samples.shape}")
    if samples.dtype.kind not in "biuf":
        raise ValueError(f"x must hold real numbers, not {samples.dtype}")
    if not (finite := np.isfinite(samples).all(axis=1)).all():
        raise ValueError(f"x has a NaN or an infinity in row {finite.argmin()}")
    return samples
