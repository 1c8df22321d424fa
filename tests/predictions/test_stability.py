import numpy as np
import pytest

import spectral_core as sc
from spectral_core.model.settings import build_network
from spectral_core.predictions.stability import norm_drift, norm_warning

HE = {"normalize": False, "weight_scale": 2**0.5}


def test_he_initialised_relu_in_closed_form():
    """Its norm map is the identity, and Var σ² / (Eσ²)² is (3/2) / (1/2)² - 1."""
    drift, growth = norm_drift(build_network("relu", widths=[500] * 20, **HE))
    assert (drift**2, growth) == pytest.approx((5 * 20 / 500, 20), rel=1e-4)  # The grid's error at the kink.


@pytest.mark.parametrize(
    ("activation", "scales"),
    [("gelu", {}), ("tanh", {}), ("softplus", {"normalize": False, "weight_scale": 1.5, "bias_scale": 0.7})],
)
def test_the_drift_is_that_of_independent_networks(activation, scales):
    """One sample's preactivations are independent Gaussians, so its norm needs no weights."""
    network = build_network(activation, widths=[400] * 6, **scales)
    rng, q = np.random.default_rng(0), np.ones((2000, 1))
    for layer in network.layers:
        h = np.sqrt(layer.affine.weight_scale**2 * q + layer.affine.bias_scale**2) * rng.normal(
            size=(len(q), layer.width)
        )
        layer.activation.apply(h, layer.normalize)
        q = np.mean(h**2, axis=1, keepdims=True)
    # Three standard errors of 1/√4000, and 3% for the terms of order v that the recursion drops.
    assert norm_drift(network)[0] == pytest.approx(np.log(q).std(), rel=0.08)


@pytest.mark.parametrize(
    ("activation", "depth", "width", "warned"),
    [
        *[("gelu", 10, 600, True), ("relu", 10, 600, True), ("relu", 40, 600, True), ("gelu", 10_000, 10**6, True)],
        *[("erf", 10, 600, False), ("tanh", 10_000, 50, False), ("relu", 3, 300, False), ("relu", 2, 20, False)],
        ("relu", 10, 100_000, False),
    ],
)
def test_which_networks_are_warned_of(activation, depth, width, warned):
    assert ("unstable" in norm_warning(build_network(activation, widths=[width] * depth))) == warned


@pytest.mark.parametrize("weight_scale", [1e-3, 1e3])
def test_norms_that_leave_float64_raise_nothing(weight_scale):
    square = sc.Activation(np.square, lambda x: 2 * x)
    assert norm_warning(build_network(square, widths=[100] * 200, normalize=False, weight_scale=weight_scale))
