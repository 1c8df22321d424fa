"""The solver against finite networks. At n = 500 eigenvalues of these kernels stray from their law by a KS distance
of about 5/n, and a wrong law by several times the bound of 0.03."""

import numpy as np
import pytest

import spectral_core as sc
from law_tools import gaussian_samples

N, D0, WIDTHS = 500, 250, [1000, 400, 1000]
X, INPUTS, GAMMAS = gaussian_samples(N, D0, seed=0), sc.MarchenkoPastur(N / D0), [N / width for width in WIDTHS]
HE = {"normalize": False, "weight_scale": 2**0.5}


def test_gram_matrices_with_mixed_signs():
    c, names = [0.3, -1, 0, 0.5, -2], ["tanh", "gelu", "sin"]
    run = sc.simulate(X, WIDTHS, names, seed=1, kernels=["ck"])
    matrix = c[0] * np.eye(N) + sum(weight * run.matrix("ck", layer) for layer, weight in enumerate(c[1:]))
    assert sc.ks_distance(sc.limit_spectrum(c, INPUTS, GAMMAS, names), np.linalg.eigvalsh(matrix)) < 0.03


def test_the_surrogate_with_learning_rates():
    rates = [2, 0, 0.5, 1]
    run = sc.simulate(X, WIDTHS, "arctan", seed=1, kernels=["surrogate"], learning_rates=rates)
    law = sc.limit_spectrum("ntk", INPUTS, GAMMAS, "arctan", learning_rates=rates)
    assert sc.ks_distance(law, run.eigenvalues("surrogate")) < 0.03


@pytest.mark.parametrize(
    ("activation", "scales"), [("relu", HE), ("tanh", {"normalize": False, "weight_scale": 1.5, "bias_scale": 0.7})]
)
def test_uncentred_networks(activation, scales):
    law = sc.limit_spectrum("ck", INPUTS, GAMMAS, activation, **scales)
    values = sc.simulate(X, WIDTHS, activation, seed=1, kernels=["ck"], **scales).eigenvalues("ck")
    assert sc.ks_distance(law, values) < 0.03
    assert values[-1] == pytest.approx(N * law.overlap, rel=0.3)  # ρ varies by about 2/√width in each layer.


@pytest.mark.slow
def test_deep_and_narrow_relu_layers():
    law = sc.limit_spectrum("ck", INPUTS, [2] * 6, "relu", **HE)
    values = sc.simulate(X, [N // 2] * 6, "relu", seed=1, kernels=["ck"], **HE).eigenvalues("ck")
    assert sc.ks_distance(law, values) < 0.05  # Six layers of 250 neurons make the scale itself vary by a third.


def test_relus_overlap_follows_the_arc_cosine_map():
    rho = 0.0
    for layer in (1, 2, 3):
        rho = (np.sqrt(1 - rho**2) + rho * (np.pi - np.arccos(rho))) / np.pi
        law = sc.limit_spectrum("ck", INPUTS, GAMMAS, "relu", layer=layer, **HE)
        # The grid of types stops at 5.8 standard deviations, which leaves out 1e-8 of them.
        assert (law.overlap, law.mean()) == pytest.approx((rho, 1 - rho), rel=1e-7)


def test_an_odd_uncentred_layer_without_bias_is_a_scaled_centred_one():
    plain = sc.limit_spectrum("ck", INPUTS, [0.5], "sin", normalize=False)
    variance = (1 - np.exp(-2)) / 2
    centred = sc.limit_spectrum([0, 0, variance], INPUTS, [0.5], "sin")
    np.testing.assert_allclose(plain.support, centred.support, rtol=1e-11)  # Two quadratures, each to 1e-12.
