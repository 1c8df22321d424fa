"""The simulator against automatic differentiation of a network written out in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from spectral_core import Activation
from spectral_core.simulation import plan, simulate
from spectral_core.simulation.gaussian import GaussianMatrix
from spectral_core.simulation.layers import Draw

FUNCTIONS = {"tanh": jnp.tanh, "arctan": jnp.arctan, "relu": jax.nn.relu, "identity": lambda h: h}
SEED = 7


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def gaussian(layer, draw, rows, columns):
    return GaussianMatrix(np.random.SeedSequence(SEED), (layer, int(draw)), columns, float)[0:rows]


def samples(n, d0):
    return np.random.default_rng(0).normal(size=(n, d0)) / np.sqrt(d0)


class Reference:
    def __init__(self, x, widths, names, outputs=1, normalize=True, weight_scale=1.0, bias_scale=0.0):
        self.x, self.names, self.normalize, self.scales = x, names, normalize, (weight_scale, bias_scale)
        sizes = [x.shape[1], *widths, outputs]
        self.parameters = [
            [gaussian(layer, Draw.WEIGHTS, rows, sizes[layer - 1]), gaussian(layer, Draw.BIASES, rows, 1)]
            for layer, rows in enumerate(sizes[1:], start=1)
        ]
        self.parameters[-1][0] = gaussian(len(widths) + 1, Draw.WEIGHTS, widths[-1], outputs).T

    def activate(self, layer, h):
        sigma = Activation.named(self.names[layer])
        values = FUNCTIONS[self.names[layer]](h)
        return ((values - sigma.mean) / sigma.scale if self.normalize else values) / np.sqrt(len(h))

    def features(self, parameters):
        layers = [self.x.T]
        for layer, (w, b) in enumerate(parameters[:-1]):
            layers.append(self.activate(layer, self.scales[0] * w @ layers[-1] + self.scales[1] * b))
        return layers

    def ntk(self, rates):
        jacobian = jax.jit(jax.jacobian(lambda p: (p[-1][0] @ self.features(p)[-1]).ravel()))(self.parameters)
        blocks = [np.hstack([np.asarray(part).reshape(len(part), -1) for part in layer]) for layer in jacobian]
        return sum(rate * j @ j.T for rate, j in zip(rates, blocks, strict=True))


def assert_same_kernels(run, reference, rates):
    # Sums of a few hundred terms of order 1 differ by about 1e-14.
    np.testing.assert_allclose(run.matrix("ntk"), reference.ntk(rates), rtol=0, atol=1e-10)
    for layer, features in enumerate(jax.jit(reference.features)(reference.parameters)):
        features = np.asarray(features)
        np.testing.assert_allclose(run.matrix("ck", layer), features.T @ features, rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("widths", "names", "rates", "options"),
    [
        ([11, 9, 13], ["arctan"] * 3, [1, 1, 1, 1], {}),
        ([12, 4, 9], ["tanh", "relu", "arctan"], [0.5, 0, 3, 2], {"outputs": 3}),
        (
            [9, 8],
            ["relu", "tanh"],
            [2, 1, 3],
            {"outputs": 2, "normalize": False, "weight_scale": 1.5, "bias_scale": 0.7},
        ),
    ],
    ids=["paper", "outputs and rates", "uncentred"],
)
def test_ntk_is_the_gram_matrix_of_the_jacobian(widths, names, rates, options):
    x = samples(6, 5)
    run = simulate(x, widths, names, SEED, learning_rates=rates, sampler="explicit", **options)
    assert_same_kernels(run, Reference(x, widths, names, **options), rates)


@pytest.mark.parametrize(
    ("rows", "first"),
    [([0, 1, 2, 3], "tanh"), ([0, 1, 0, 3], "tanh"), ([0, 1, 2, 3], "identity")],
    ids=["regular", "duplicate samples", "linear layer of rank 3"],
)
def test_wide_sampler_is_a_network_with_real_weights(rows, first, monkeypatch):
    """Build W = ZQᵀ + PGᵀ(I - QQᵀ), with X = QR and S = PC, from the sampler's own Gaussians Z and G."""
    monkeypatch.setattr(plan, "BLOCK_ROWS", 7)
    n, k, widths, names = 4, 2, [17, 15], [first, "arctan"]
    options = {"outputs": k, "normalize": False, "weight_scale": 1.5, "bias_scale": 0.7}
    reference = Reference(samples(n, 2)[rows], widths, names, **options)

    def orthonormal_factor(a):
        u, s, vt = np.linalg.svd(a / np.linalg.norm(a, axis=0), full_matrices=False)
        if s[-1] < 1e-8:
            return u[:, s > 1e-8] @ vt[s > 1e-8]
        q, r = np.linalg.qr(a)
        return q * np.sign(r.diagonal())

    below = np.asarray(reference.features(reference.parameters)[1])
    q = orthonormal_factor(below)
    seen = gaussian(2, Draw.WEIGHTS, widths[1], n) @ q.T
    slopes = 1 / (1 + (1.5 * seen @ below + 0.7 * reference.parameters[1][1]) ** 2)
    p = orthonormal_factor(np.hstack([slopes * w[:, None] for w in reference.parameters[2][0]]))
    unseen = p @ gaussian(2, Draw.COMPLEMENT, widths[0], n * k).T
    reference.parameters[1][0] = seen + unseen - unseen @ q @ q.T

    assert_same_kernels(simulate(reference.x, widths, names, SEED, sampler="wide", **options), reference, [1, 1, 1])
