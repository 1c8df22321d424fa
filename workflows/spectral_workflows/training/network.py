"""The paper's network in JAX, and one epoch of its training. Everything is float32."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import NDArray

from spectral_core.model.network import Network
from spectral_workflows.training.activations import jax_activation
from spectral_workflows.training.settings import TrainingSettings

# One mapping for each hidden layer, then one for the output: "w" (inputs × outputs) and, with biases, "b".
Weights = list[dict[str, jax.Array]]
Epoch = Callable[[Weights, Any, jax.Array, jax.Array, NDArray[np.int32]], tuple[Weights, Any, jax.Array]]

KERAS_EPSILON = 1e-7  # the paper trains with Keras' Adam, and gradients here are small enough for it to matter


def initial_weights(network: Network, d0: int, outputs: int, biases: bool, rng: np.random.Generator) -> Weights:
    """N(0, 1) weights. Biases start at 0, or as N(0, 1) in a layer with σ_b > 0."""
    sizes = [d0, *network.widths, outputs]
    weights = [{"w": jnp.asarray(rng.standard_normal(shape, dtype=np.float32))} for shape in pairwise(sizes)]
    for own, size, scale in zip(
        weights, sizes[1:], [*(layer.affine.bias_scale for layer in network.layers), 0], strict=True
    ):
        if scale:
            own["b"] = jnp.asarray(rng.standard_normal(size, dtype=np.float32))
        elif biases:
            own["b"] = jnp.zeros(size, jnp.float32)
    return weights


def forward(network: Network, weights: Weights, x: jax.Array) -> tuple[list[jax.Array], jax.Array]:
    """The features X_1 to X_L, with samples as rows, and the output before any activation."""
    features = []
    for layer, own in zip(network.layers, weights[:-1], strict=True):
        h = layer.affine.weight_scale * (x @ own["w"]) + (layer.affine.bias_scale or 1.0) * own.get("b", 0.0)
        x = jax_activation(layer.activation, layer.normalize)(h) / layer.width**0.5
        features.append(x)
    return features, x @ weights[-1]["w"] + weights[-1].get("b", 0.0)


def predictions_of(network: Network, output: jax.Array, settings: TrainingSettings) -> jax.Array:
    """What is compared with the targets. Cross-entropy always takes the output before its activation."""
    last, activated = network.layers[-1], settings.output == "activation" and settings.loss == "squared"
    return jax_activation(last.activation, last.normalize)(output) if activated else output


def sample_losses(predictions: jax.Array, targets: jax.Array, loss: str) -> jax.Array:
    """Each sample's loss, for n × outputs predictions; classes are coded ±1."""
    if loss == "squared":
        return jnp.sum((predictions - targets) ** 2, axis=1)
    if targets.shape[1] == 1:
        return jax.nn.softplus(-targets * predictions)[:, 0]
    return -jnp.sum(jax.nn.log_softmax(predictions), axis=1, where=targets > 0)


def optimizer_of(settings: TrainingSettings) -> optax.GradientTransformation:
    if settings.optimizer == "sgd":
        return optax.sgd(settings.learning_rate)
    return optax.adam(settings.learning_rate, eps=KERAS_EPSILON)


def shuffled_batches(n: int, batch_size: int, rng: np.random.Generator) -> NDArray[np.int32]:
    """An epoch's sample numbers, a batch to a row. The last batch is padded with -1, so one compiled step serves."""
    size = min(batch_size, n)
    return np.append(rng.permutation(n), np.full(-n % size, -1)).astype(np.int32).reshape(-1, size)


def compile_epoch(network: Network, settings: TrainingSettings) -> Epoch:
    """(weights, optimiser state, x, targets, batches) -> (weights, state, mean loss). It reuses the first two."""
    optimizer = optimizer_of(settings)

    @partial(jax.jit, donate_argnums=(0, 1))
    def epoch(
        weights: Weights, state: Any, x: jax.Array, targets: jax.Array, batches: jax.Array
    ) -> tuple[Weights, Any, jax.Array]:
        def batch_loss(weights: Weights, batch: jax.Array) -> jax.Array:
            predictions = predictions_of(network, forward(network, weights, x[batch])[1], settings)
            return jnp.mean(sample_losses(predictions, targets[batch], settings.loss), where=batch >= 0)

        def step(carry: tuple[Weights, Any], batch: jax.Array) -> tuple[tuple[Weights, Any], jax.Array]:
            weights, state = carry
            loss, gradient = jax.value_and_grad(batch_loss)(weights, batch)
            updates, state = optimizer.update(gradient, state)
            return (optax.apply_updates(weights, updates), state), loss * jnp.sum(batch >= 0)

        (weights, state), losses = jax.lax.scan(step, (weights, state), batches)
        return weights, state, losses.sum() / len(x)

    return epoch
