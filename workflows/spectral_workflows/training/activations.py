"""The core's activations as functions that JAX can differentiate."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from spectral_core import Activation

Function = Callable[[jax.Array], jax.Array]


def _leaky_relu(x: jax.Array, slope: float = 0.01) -> jax.Array:
    return jax.nn.leaky_relu(x, slope)


_BUILT_IN: dict[str, Callable[..., jax.Array]] = {
    "arctan": jnp.arctan,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "erf": jax.scipy.special.erf,
    "relu": jax.nn.relu,
    "leaky_relu": _leaky_relu,
    "elu": jax.nn.elu,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "silu": jax.nn.silu,
    "softplus": jax.nn.softplus,
    "sin": jnp.sin,
    "cos": jnp.cos,
    "abs": jnp.abs,
    "identity": jnp.asarray,
}


def jax_activation(activation: Activation, normalize: bool = True) -> Function:
    """σ, centred and scaled by the core's constants if `normalize`."""
    recipe = activation.recipe
    if recipe and recipe[0] in _BUILT_IN:
        raw = partial(_BUILT_IN[recipe[0]], **dict(recipe[1]))
    else:
        raw = partial(_through_numpy(activation))
    return (lambda x: (raw(x) - activation.mean) / activation.scale) if normalize else raw


def _through_numpy(activation: Activation) -> Function:
    """A user's function and derivative are written for NumPy, so JAX calls back to them."""

    def call(function: Callable[[np.ndarray], np.ndarray], x: jax.Array) -> jax.Array:
        def on_host(values: jax.Array) -> np.ndarray:
            return np.broadcast_to(function(np.array(values)), values.shape).astype(values.dtype)

        # The first x gives the result's shape and type. The function acts entry by entry, so one call serves a batch.
        result: jax.Array = jax.pure_callback(on_host, x, x, vmap_method="expand_dims")
        return result

    wrapped = jax.custom_jvp(partial(call, activation.function))
    wrapped.defjvps(lambda tangent, _, x: call(activation.derivative, x) * tangent)
    return wrapped
