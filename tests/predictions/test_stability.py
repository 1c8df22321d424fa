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


def simulated_log_norms(network, count):
    """(layer, network): log q of one sample. Its preactivations are independent Gaussians, so it needs no weights."""
    rng, q, x, found = np.random.default_rng(0), np.ones((count, 1)), 0, []
    for layer in network.layers:
        affine = layer.affine
        h = np.sqrt(affine.weight_scale**2 * q + affine.bias_scale**2) * rng.normal(size=(count, layer.width))
        layer.activation.apply(h, layer.normalize)
        x = layer.skip**0.5 * x + (1 - layer.skip) ** 0.5 * h
        if layer.layer_norm:
            x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
        q = np.mean(x**2, axis=1, keepdims=True)
        found.append(np.log(q[:, 0]))
    return np.array(found)


@pytest.mark.parametrize(
    ("activation", "options"),
    [
        ("gelu", {}),
        ("tanh", {}),
        ("softplus", {"normalize": False, "weight_scale": 1.5, "bias_scale": 0.7}),
        ("gelu", {"skip": 0.8}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("tanh", {"skip": 0.5}),
                ("relu", {"skip": 0.5, **HE}),
                ("gelu", {"skip": [0, 0.5, 0, 0.9, 0.3, 0], "layer_norm": [False, False, True, False, False, False]}),
            ]
        ),
    ],
)
def test_the_drift_is_that_of_independent_networks(activation, options):
    network = build_network(activation, widths=[400] * 6, **options)
    # Three standard errors of 1/√4000, and 3% for the terms of order v that the recursion drops.
    assert norm_drift(network)[0] == pytest.approx(simulated_log_norms(network, 2000).std(axis=1).max(), rel=0.08)


def test_skips_let_relus_norms_run_away():
    """To first order each layer adds (4k(1 - k) + (1 - k)²κ) / d = 7e-4 to v, which would give a drift of 0.2."""
    network = build_network("relu", widths=[600] * 60, skip=0.9)
    assert "more than their own size" in norm_warning(network)
    assert np.mean(simulated_log_norms(network, 100)[-1] ** 2) > 1


@pytest.mark.parametrize("skip", [0, 0.5])
def test_layer_norm_stops_the_drift(skip):
    drifting, normed = (build_network("gelu", widths=[600] * 40, skip=skip, layer_norm=each) for each in (False, True))
    assert norm_warning(drifting)
    assert (norm_drift(normed), norm_warning(normed)) == ((0, 0), "")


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


@pytest.mark.parametrize("skip", [0, 0.5])
@pytest.mark.parametrize("weight_scale", [1e-3, 1e3])
def test_norms_that_leave_float64_raise_nothing(weight_scale, skip):
    square = sc.Activation(np.square, lambda x: 2 * x)
    network = build_network(square, widths=[100] * 200, normalize=False, weight_scale=weight_scale, skip=skip)
    # The skip outweighs a tiny square, so those norms shrink steadily.
    assert bool(norm_warning(network)) == (weight_scale > 1 or not skip)
