import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

import spectral_core as sc
from spectral_core.model.activations import NAMES
from spectral_workflows.inputs import Samples
from spectral_workflows.training import train_network
from spectral_workflows.training.activations import jax_activation
from spectral_workflows.training.network import Network, compile_epoch, optimizer_of, shuffled_batches
from spectral_workflows.training.run import spectrum_and_pcs
from spectral_workflows.training.settings import TrainingSettings

TANH = sc.Activation.named("tanh")


def test_every_activation_and_its_slope_match_the_cores():
    own = sc.Activation(lambda x: x**3 + x, lambda x: 3 * x**2 + 1)
    tuned = [sc.Activation.named("leaky_relu", slope=0.3), sc.Activation.named("elu", alpha=2.0)]
    activations = [*map(sc.Activation.named, NAMES), *tuned, own]
    x = np.linspace(-3, 3, 20)
    evaluate = jax.jit(lambda x: [jax.jvp(jax_activation(each), (x,), (jnp.ones_like(x),)) for each in activations])
    for activation, found in zip(activations, evaluate(jnp.asarray(x, jnp.float32)), strict=True):
        values, slopes = x.copy(), np.empty_like(x)
        activation.apply(values, slopes=slopes)
        np.testing.assert_allclose(found, [values, slopes], atol=1e-5, err_msg=activation.name)  # float32


def numpy_loss(weights, x, y, loss):
    """Appendix J.5's network with one hidden layer, written out in float64."""
    hidden = np.tanh(x @ weights[0]["w"] + weights[0]["b"]) / np.sqrt(weights[0]["w"].shape[1])
    output = hidden @ weights[1]["w"] + weights[1]["b"]
    if loss == "squared":
        return np.mean(np.sum((np.tanh(output) - y) ** 2, axis=1))
    if y.shape[1] == 1:
        return np.mean(np.log1p(np.exp(-y * output)))
    return np.mean(logsumexp(output, axis=1) - output[y > 0])


def finite_difference_step(weights, rate, *problem):
    stepped = jax.tree.map(np.copy, weights)
    for array, target in zip(jax.tree.leaves(weights), jax.tree.leaves(stepped), strict=True):
        for index, value in np.ndenumerate(array):
            losses = []
            for array[index] in (value + 1e-6, value - 1e-6, value):
                losses.append(numpy_loss(weights, *problem))
            target[index] -= rate * (losses[0] - losses[1]) / 2e-6
    return stepped


@pytest.mark.parametrize(("loss", "outputs"), [("squared", 1), ("cross_entropy", 1), ("cross_entropy", 3)])
def test_an_epoch_with_a_short_last_batch_is_descent_by_finite_differences(loss, outputs):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5, 3))
    y = (2 * np.eye(3)[[0, 1, 2, 0, 1]] - 1)[:, :outputs]
    settings = TrainingSettings(optimizer="sgd", learning_rate=0.5, loss=loss, output="activation")
    network = Network([jnp.tanh])
    weights = network.initial_weights([3, 4, outputs], True, rng)
    batches = shuffled_batches(5, 3, rng)
    assert sorted(batches.ravel()) == [-1, 0, 1, 2, 3, 4]

    expected, total = jax.tree.map(lambda array: np.array(array, float), weights), 0.0
    for batch in (batches[0], batches[1, :2]):
        total += len(batch) * numpy_loss(expected, x[batch], y[batch], loss)
        expected = finite_difference_step(expected, 0.5, x[batch], y[batch], loss)
    state = optimizer_of(settings).init(weights)
    found, _, mean_loss = compile_epoch(network, settings)(weights, state, jnp.asarray(x), jnp.asarray(y), batches)

    assert float(mean_loss) == pytest.approx(total / 5, abs=1e-5)  # float32
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("shape", [(12, 5), (5, 12)])
def test_the_smaller_gram_matrix_gives_the_singular_values_and_vectors(shape):
    features = np.random.default_rng(0).standard_normal(shape)
    vectors, values, _ = np.linalg.svd(features)
    eigenvalues, pcs = spectrum_and_pcs(features)
    np.testing.assert_allclose(eigenvalues[::-1], np.pad(values**2, (0, shape[0] - 5)), atol=1e-12)  # round-off
    np.testing.assert_allclose(np.abs(pcs[:, ::-1]), np.abs(vectors[:, :2]) * np.sqrt(shape[0]), atol=1e-12)


def three_clusters():
    rng = np.random.default_rng(0)
    labels = np.arange(120) % 3
    x = np.eye(8)[labels] + 0.1 * rng.standard_normal((120, 8))
    return Samples(x[:60], labels[:60], np.arange(60), _held_out=lambda: (x[60:], labels[60:]))


def train(activation=TANH, **settings):
    seed = np.random.SeedSequence(1)
    return train_network(TrainingSettings(**settings), three_clusters(), [16, 16], [activation] * 2, seed)


@pytest.mark.slow
def test_recording_an_epoch_changes_nothing_and_classes_are_learnt():
    short, long = train(epochs=3, loss="cross_entropy"), train(epochs=40, loss="cross_entropy", record=(3,))
    assert [(each.epoch, each.layer) for each in long] == [(epoch, layer) for epoch in (0, 3, 40) for layer in (1, 2)]
    for first, second in zip(short, long, strict=False):
        np.testing.assert_array_equal(first.eigenvalues, second.eigenvalues)
    # The clusters are ten standard deviations apart.
    assert long[-1].columns["test_score"] == long[-1].columns["pc_score"] == 1
    assert long[-1].arrays["pc_fit"].min() > 0
    assert long[-1].arrays["epoch_losses"].size == 40


@pytest.mark.slow
def test_a_users_own_activation_trains_as_the_built_in_one_does():
    own = sc.Activation(np.tanh, lambda x: np.cosh(x) ** -2)
    # Float32 round-off, grown over ten steps.
    np.testing.assert_allclose(train(own, epochs=5)[-1].eigenvalues, train(epochs=5)[-1].eigenvalues, atol=1e-3)


@pytest.mark.slow
def test_divergence_is_an_error():
    with pytest.raises(FloatingPointError, match=r"diverged in epoch \d+; lower grid.train.learning_rate"):
        train(sc.Activation.named("relu"), epochs=20, optimizer="sgd", learning_rate=1e4)


@pytest.mark.slow
def test_an_uncentred_network_starts_at_its_known_norm():
    samples = Samples(np.eye(40), None, np.arange(40))
    scales = {"normalize": False, "weight_scale": 2.0, "bias_scale": 1.5}
    relu = [sc.Activation.named("relu")]
    start = train_network(TrainingSettings(epochs=1), samples, [8000], relu, np.random.SeedSequence(0), **scales)[0]
    # E relu(h)² is half h's variance. A neuron's mean square has a relative sd of about 1.3, so 8000 give 1.5%.
    assert start.eigenvalues.mean() == pytest.approx((2.0**2 + 1.5**2) / 2, rel=0.06)


@pytest.mark.parametrize(("name", "value"), [("loss", "cross_entropy"), ("target", "values")])
def test_a_setting_that_needs_labels_is_named_when_there_are_none(name, value):
    unlabelled = Samples(np.eye(4), None, np.arange(4))
    with pytest.raises(ValueError, match=f"grid.train.{name}={value} needs labels"):
        train_network(TrainingSettings(**{name: value}), unlabelled, [4], [TANH], np.random.SeedSequence(0))
