"""Train one network, and stop at the epochs that are recorded."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_info

from spectral_core.gram import Gram
from spectral_core.model.network import Network
from spectral_workflows.inputs import Samples
from spectral_workflows.training.network import (
    Weights,
    compile_epoch,
    forward,
    initial_weights,
    optimizer_of,
    predictions_of,
    sample_losses,
    shuffled_batches,
    tangent_kernel,
)
from spectral_workflows.training.settings import TrainingSettings
from spectral_workflows.training.targets import Targets, choose_targets, training_streams


@dataclass(frozen=True)
class Checkpoint:
    """A network after some epochs."""

    epoch: int
    #: X_1 to X_L, with samples as rows.
    features: list[jax.Array]
    targets: Targets
    scores: dict[str, float]
    #: The mean loss during each epoch so far.
    losses: tuple[float, ...]
    #: Computes the NTK, once.
    ntk: Callable[[], Gram]

    def gram(self, layer: int, kernel: str = "ck") -> Gram:
        return self.ntk() if kernel == "ntk" else Gram.of_samples(self.features[layer - 1])


def train_network(
    settings: TrainingSettings, samples: Samples, network: Network, seed: np.random.SeedSequence
) -> Iterator[Checkpoint]:
    """A checkpoint at each recorded epoch. The start depends on the seed, never on `settings`."""
    _share_threads()
    network = settings.with_biases(network)
    _, weight_rng, batch_rng = training_streams(seed)
    held_out = samples.held_out()
    targets = choose_targets(settings, samples, held_out, network.layers[0], seed)
    x, encoded = jnp.asarray(samples.x, jnp.float32), jnp.asarray(targets.encoded(), jnp.float32)
    weights = initial_weights(network, x.shape[1], targets.outputs, weight_rng)
    state = optimizer_of(settings).init(weights)
    run_epoch, run_forward = compile_epoch(network, settings), jax.jit(partial(forward, network))

    losses: list[float] = []
    for epoch in settings.recorded_epochs:
        while len(losses) < epoch:
            batches = shuffled_batches(len(x), settings.batch_size, batch_rng)
            weights, state, loss = run_epoch(weights, state, x, encoded, batches)
            losses.append(_finite(loss, len(losses) + 1))
        features, output = run_forward(weights, x)
        predictions = predictions_of(network, output, settings)
        scores = {
            "training_loss": _finite(sample_losses(predictions, encoded, settings.loss).mean(), epoch),
            "training_score": targets.score(np.asarray(predictions, float), targets.train),
            "test_score": np.nan,
        }
        if held_out is not None and targets.test is not None:
            predictions = predictions_of(
                network, run_forward(weights, jnp.asarray(held_out[0], jnp.float32))[1], settings
            )
            scores["test_score"] = targets.score(np.asarray(predictions, float), targets.test)
        kept = jax.tree.map(np.array, weights)  # The next epoch overwrites these.
        yield Checkpoint(epoch, features, targets, scores, tuple(losses), cache(partial(_ntk, network, kept, samples)))


def _ntk(network: Network, weights: Weights, samples: Samples) -> Gram:
    return Gram.of_matrix(tangent_kernel(network, weights, samples.x))


def _share_threads() -> None:
    """XLA takes every core unless told otherwise before its first use, so give it this worker's share, as BLAS has."""
    shares = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    if shares:
        os.environ.setdefault("PJRT_NPROC", str(max(shares)))


def _finite(loss: jax.Array, epoch: int) -> float:
    if not np.isfinite(loss):
        raise FloatingPointError(f"training diverged in epoch {epoch}; lower grid.train.learning_rate")
    return float(loss)
