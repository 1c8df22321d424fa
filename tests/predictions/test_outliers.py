import numpy as np
import pytest

import spectral_core as sc
from law_tools import gaussian_samples

ORTHONORMAL = sc.Empirical([1.0])


@pytest.mark.parametrize("spike", [0.1, 1.8, 2, 50, 1e6])
def test_one_linear_layer_is_the_spiked_covariance_model(spike):
    """Baik, Ben Arous and Péché's location, and Paul's overlap."""
    gamma = 0.5
    [found] = sc.outliers(sc.limit_spectrum("ck", ORTHONORMAL, [gamma], "identity"), [spike])
    overlap = (1 - gamma / (spike - 1) ** 2) / (1 + gamma / (spike - 1))
    # The root is found to round-off, which h′ magnifies near the threshold.
    assert found == pytest.approx((spike, spike * (1 + gamma / (spike - 1)), overlap), rel=1e-11)


def test_spikes_of_any_size_together():
    spikes = np.array([1e50, 1e15, 10, 1e-15])
    law = sc.limit_spectrum("ck", ORTHONORMAL, [0.5], "identity")
    found = [outlier.location for outlier in sc.outliers(law, spikes)]
    np.testing.assert_allclose(found, spikes * (1 + 0.5 / (spikes - 1)), rtol=1e-11)  # As above.
    with pytest.raises(sc.PrecisionError, match="spike above"):
        sc.outliers(law, [10, 1e300])


@pytest.mark.parametrize("spike", [1.001, 1.2, 1e3, 1e8])
def test_an_outlier_beside_a_pole(spike):
    """For G₀ + c·G₁ with one linear layer, a root is a fixed point of the layer's two equations."""
    atoms, c, gamma = np.array([0.5, 1.5]), 0.01, 0.5
    # With t = x / α₀ = λ, g₀ = s / α₀ and α₀ = 1 + c / (1 + γc·g₀) are a quadratic in α₀.
    s = np.mean(atoms / (atoms - spike))
    alphas = np.roots([1, gamma * c * s - 1 - c, -gamma * c * s])
    law = sc.limit_spectrum([0, 1, c], sc.Empirical(atoms), [gamma], "identity")
    expected = [
        spike * a for a in alphas if np.isclose(law.stieltjes(spike * a + 1e-30j), np.mean(1 / (atoms - spike)) / a)
    ]
    assert [outlier.location for outlier in sc.outliers(law, spike)] == pytest.approx(expected, rel=1e-10)  # Round-off.
    assert expected


def test_no_outlier_below_the_threshold():
    law, threshold = sc.limit_spectrum("ck", ORTHONORMAL, [0.5], "identity"), 1 + 0.5**0.5
    assert sc.outliers(law, [1, 0.5, threshold - 1e-4]) == []
    assert len(sc.outliers(law, threshold + 1e-4)) == 1


def test_the_sinking_layer_follows_the_layer_by_layer_map():
    """A spike λ of one layer is ν + βλ in the next one's population, and stays out while that is past its edge."""
    inputs, gammas, spike = sc.MarchenkoPastur(0.5), [0.5] * 12, 9.0
    laws = [sc.limit_spectrum("ck", inputs, gammas, "tanh", layer=layer) for layer in range(13)]
    beta, location, expected = sc.Activation.named("tanh").b ** 2, spike, None
    for layer in range(1, 13):
        s = 1 - beta + beta * location + 1e-20j
        # x(s) = s + γs∫ t/(s - t), whose slope comes by the complex step.
        x = s + 0.5 * s * (-1 - s * laws[layer - 1].stieltjes((s - 1 + beta) / beta) / beta)
        if x.imag <= 0:
            expected = layer
            break
        location = x.real
        assert sc.outliers(laws[layer], spike)[0].location == pytest.approx(location, rel=1e-11)
    assert 2 < expected < 12
    assert sc.sinking_layer(laws.__getitem__, spike, 12) == expected
    assert sc.sinking_layer(laws.__getitem__, spike, expected - 1) is None


@pytest.mark.parametrize("kernel", ["ck", "ntk"])
def test_a_planted_spike_in_a_network(kernel):
    n, widths = 500, [1000, 1000]
    x = gaussian_samples(n, n, seed=0)
    x[:, 0] += np.resize([-1, 1], n) * (12 / n) ** 0.5
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(x @ x.T)
    found = sc.outliers(sc.limit_spectrum(kernel, sc.Empirical(values[:-1]), [0.5, 0.5], "tanh"), values[-1])[0]
    tops = [np.linalg.eigh(sc.simulate(x, widths, "tanh", seed, kernels=[kernel]).matrix(kernel)) for seed in range(4)]
    # One network's outlier varies by √(2L / width) = 6%, so these bounds are three standard errors.
    assert np.mean([top[0][-1] for top in tops]) == pytest.approx(found.location, rel=0.1)
    assert np.mean([(top[1][:, -1] @ vectors[:, -1]) ** 2 for top in tops]) == pytest.approx(found.overlap, abs=0.03)
