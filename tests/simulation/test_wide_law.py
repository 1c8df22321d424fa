"""Two-sample tests on thousands of tiny networks, where any error in the wide sampler's law is largest."""

import numpy as np
import pytest
from scipy import stats

from spectral_core import Activation
from spectral_core.simulation import simulate

WIDTHS = [4] * 6
COUNT = 2500
# A right sampler gives a p-value below this with probability 1e-3 over the three statistics (Bonferroni).
LEVEL = 1e-3 / 3

REGULAR = np.array([[1.0, 0, 0], [0.8, 0.6, 0], [0, 0.6, -0.8]])
DUPLICATES = REGULAR[[0, 1, 0]]
IN_A_PLANE = np.array([[1.0, 0], [0.6, 0.8], [0, -1]])


def statistics(spectra):
    """The top two eigenvalues and their ratio. The third is zero in the singular cases."""
    return spectra[:, -1], spectra[:, -2], spectra[:, -2] / spectra[:, -1]


def smallest_p_value(first, second):
    pairs = zip(statistics(first), statistics(second), strict=True)
    return min(stats.ks_2samp(a, b, method="asymp").pvalue for a, b in pairs)


def simulated(x, activation, sampler, seeds):
    return np.array([simulate(x, WIDTHS, activation, seed, sampler=sampler).eigenvalues("ntk") for seed in seeds])


def by_the_formula(x, activation, count, independent_backward):
    """Equations (53) and (54) for `count` networks at once, optionally with new weights on the way back."""
    rng, sigma = np.random.default_rng(0), Activation.named(activation)
    layers, weights, slopes = [np.broadcast_to(x.T, (count, *x.T.shape))], [], []
    for width in WIDTHS:
        weights.append(rng.normal(size=(count, width, layers[-1].shape[1])))
        h = weights[-1] @ layers[-1]
        layers.append((sigma.function(h) - sigma.mean) / sigma.scale / np.sqrt(width))
        slopes.append(sigma.derivative(h) / sigma.scale / np.sqrt(width))
    ntk, signal = layers[-1].mT @ layers[-1], rng.normal(size=(count, WIDTHS[-1], 1))
    for below, w, slope in zip(layers[-2::-1], weights[::-1], slopes[::-1], strict=True):
        s = slope * signal
        ntk += (s.mT @ s) * (below.mT @ below)
        signal = (rng.normal(size=w.shape) if independent_backward else w).mT @ s
    return np.linalg.eigvalsh(ntk)


@pytest.mark.slow
def test_the_samplers_agree_and_independent_backward_weights_are_caught():
    explicit = simulated(REGULAR, "tanh", "explicit", range(COUNT, 2 * COUNT))
    assert smallest_p_value(explicit, simulated(REGULAR, "tanh", "wide", range(COUNT))) > LEVEL
    assert smallest_p_value(explicit, by_the_formula(REGULAR, "tanh", COUNT, independent_backward=False)) > LEVEL
    assert smallest_p_value(explicit, by_the_formula(REGULAR, "tanh", COUNT, independent_backward=True)) < LEVEL


@pytest.mark.slow
@pytest.mark.parametrize(("x", "activation"), [(DUPLICATES, "cos"), (IN_A_PLANE, "identity")])
def test_the_wide_sampler_has_the_right_law_for_singular_gram_matrices(x, activation):
    reference = by_the_formula(x, activation, 10 * COUNT, independent_backward=False)
    assert smallest_p_value(simulated(x, activation, "wide", range(COUNT)), reference) > LEVEL
