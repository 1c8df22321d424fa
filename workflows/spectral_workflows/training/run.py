"""Train one network, and take snapshots of its CK."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg
from threadpoolctl import threadpool_info

from spectral_core import Activation
from spectral_workflows.inputs import Samples
from spectral_workflows.training.activations import jax_activation
from spectral_workflows.training.network import (
    Network,
    compile_epoch,
    optimizer_of,
    sample_losses,
    shuffled_batches,
)
from spectral_workflows.training.settings import TrainingSettings
from spectral_workflows.training.targets import Floats, Targets, label_targets, teacher_targets

LEADING_PCS = 2


@dataclass
class Snapshot:
    """The CK of one layer after some epochs: its n ascending eigenvalues, and what else its row stores."""

    epoch: int
    layer: int
    eigenvalues: Floats
    columns: dict[str, str | int | float]
    arrays: dict[str, Floats] = field(default_factory=dict)


def train_network(
    settings: TrainingSettings,
    samples: Samples,
    widths: Sequence[int],
    activations: Sequence[Activation],
    seed: np.random.SeedSequence,
    *,
    normalize: bool = True,
    weight_scale: float = 1.0,
    bias_scale: float = 0.0,
) -> list[Snapshot]:
    """Snapshots of layers 1 to L at each recorded epoch. The start depends on the seed, never on `settings`."""
    _share_threads()
    teacher_rng, weight_rng, batch_rng = np.random.default_rng(seed.generate_state(4)).spawn(3)
    x_test, test_labels = samples.held_out() or (None, None)
    if settings.target == "teacher" or samples.labels is None:
        if settings.target in ("classes", "values") or settings.loss == "cross_entropy":
            needing = "loss=cross_entropy" if settings.loss == "cross_entropy" else f"target={settings.target}"
            raise ValueError(f"grid.train.{needing} needs labels, and the input has none")
        teacher = partial(_applied, activations[0], normalize)
        targets = teacher_targets(samples.x, x_test, teacher, teacher_rng)
    else:
        targets = label_targets(settings, samples.labels, test_labels)

    network = Network([jax_activation(activation, normalize) for activation in activations], weight_scale, bias_scale)
    x, encoded = jnp.asarray(samples.x, jnp.float32), jnp.asarray(targets.encoded(), jnp.float32)
    weights = network.initial_weights([x.shape[1], *widths, targets.outputs], settings.biases, weight_rng)
    state = optimizer_of(settings).init(weights)
    run_epoch, forward = compile_epoch(network, settings), jax.jit(network.forward)

    snapshots: list[Snapshot] = []
    losses: list[float] = []
    for epoch in settings.recorded_epochs:
        while len(losses) < epoch:
            batches = shuffled_batches(len(x), settings.batch_size, batch_rng)
            weights, state, loss = run_epoch(weights, state, x, encoded, batches)
            losses.append(_finite(loss, len(losses) + 1))
        features, output = forward(weights, x)
        predictions = network.predictions(output, settings)
        scores: dict[str, str | int | float] = {
            "target": targets.kind,
            "classes": targets.classes,
            "training_loss": _finite(sample_losses(predictions, encoded, settings.loss).mean(), epoch),
            "training_score": targets.score(np.asarray(predictions, float), targets.train),
            "test_score": np.nan,
        }
        if x_test is not None and targets.test is not None:
            predictions = network.predictions(forward(weights, jnp.asarray(x_test, jnp.float32))[1], settings)
            scores["test_score"] = targets.score(np.asarray(predictions, float), targets.test)
        snapshots += _layer_snapshots(epoch, features, targets, scores)
    snapshots[-1].arrays["epoch_losses"] = np.array(losses)
    return snapshots


def _share_threads() -> None:
    """XLA takes every core unless told otherwise before its first use, so give it this worker's share, as BLAS has."""
    shares = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    if shares:
        os.environ.setdefault("PJRT_NPROC", str(max(shares)))


def _applied(activation: Activation, normalize: bool, h: Floats) -> Floats:
    activation.apply(h, normalize)
    return h


def _finite(loss: jax.Array, epoch: int) -> float:
    if not np.isfinite(loss):
        raise FloatingPointError(f"training diverged in epoch {epoch}; lower grid.train.learning_rate")
    return float(loss)


def _layer_snapshots(
    epoch: int, features: Sequence[jax.Array], targets: Targets, scores: dict[str, str | int | float]
) -> Iterator[Snapshot]:
    for layer, layer_features in enumerate(features, start=1):
        eigenvalues, pcs = spectrum_and_pcs(np.asarray(layer_features, float))
        fit = targets.linear_fit(pcs)
        snapshot = Snapshot(epoch, layer, eigenvalues, scores | {"pc_score": targets.score(fit, targets.train)})
        if layer == len(features):
            snapshot.arrays = {"labels": targets.train, "pc_fit": targets.fit_summary(fit)}
        yield snapshot


def spectrum_and_pcs(features: Floats) -> tuple[Floats, Floats]:
    """The n eigenvalues of the features' Gram matrix, and its leading eigenvectors scaled to mean square 1."""
    n, width = features.shape
    eigenvalues, vectors = linalg.eigh(features.T @ features if width < n else features @ features.T, driver="evd")
    # An eigenvector of a null eigenvalue is rounding noise, and would fit the labels by chance.
    leading = vectors[:, -LEADING_PCS:][:, eigenvalues[-LEADING_PCS:] > 1e-12 * eigenvalues[-1]]
    pcs = features @ leading if width < n else leading
    padded = np.concatenate([np.zeros(n - eigenvalues.size), np.maximum(eigenvalues, 0)])
    return padded, pcs / np.sqrt(np.mean(pcs**2, axis=0))
