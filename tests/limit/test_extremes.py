"""Large inputs, near ties and wide ranges of scale."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import optimize

import spectral_core as sc

MP = sc.MarchenkoPastur
SLOW = pytest.mark.slow


def uniform_cdf(x, gamma, low, high):
    """F(x) of MP(γ) ⊠ the uniform law, from the closed form of Silverstein's equation and of its integral."""

    def point(s):
        return -1 / s + gamma * (1 - np.log((1 + high * s) / (1 + low * s)) / ((high - low) * s)) / s

    s = optimize.newton(lambda s: point(s) - x, -0.7 + 0.7j, tol=1e-14)
    mean_log = np.diff([(1 + t * s) * (np.log(1 + t * s) - 1) for t in (low, high)])[0] / ((high - low) * s)
    return (np.angle(s) + x * s.imag - gamma * mean_log.imag - np.pi) / (np.pi * gamma) + 1


@pytest.mark.parametrize("count", [8000, 20_000, pytest.param(10**6, marks=SLOW)])
def test_many_equal_weights(count):
    values, b2 = 0.5 + (np.arange(count) + 0.5) / count, sc.Activation.named("tanh").b ** 2
    law = sc.limit_spectrum("ck", sc.Empirical(values), [0.5], "tanh")
    # The midpoint rule's error, below 1 / count², and the documented accuracy.
    assert law.cdf(1.0) == pytest.approx(uniform_cdf(1, 0.5, 1 - b2 / 2, 1 + b2 / 2), abs=count**-2 + 1e-10)


@SLOW
def test_many_eigenvalues_of_a_covariance():
    spectrum = sc.Empirical(0.5 + (np.arange(20_000) + 0.5) / 20_000)
    law = sc.limit_spectrum("ck", MP(0.5, spectrum), [1], "tanh", layer=0)
    # XᵀX has the nonzero eigenvalues of XXᵀ, whose law is γ times MP(1/γ) ⊠ Σ.
    assert law.cdf(1.0) == pytest.approx(2 * uniform_cdf(2, 2, 0.5, 1.5) - 1, abs=1e-8)  # As above.


def test_many_atoms_add_up():
    law = sc.limit_spectrum([0, 1, 0], sc.Empirical(np.arange(1.0, 100_001)), [1], "tanh")
    assert law.cdf(90_000) == pytest.approx(0.9, abs=1e-15)


@pytest.mark.parametrize("outlier", [1e10, 1e12])
def test_one_large_eigenvalue_leaves_the_others_apart(outlier):
    values = np.append(np.linspace(0.5, 1.5, 10_000), outlier)
    np.testing.assert_array_equal(sc.Empirical(values).eigenvalues, values)


def test_a_scattered_eigenvalue_is_still_one():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(100, 100)))[0]
    law = sc.Empirical(np.linalg.eigvalsh(rotation * np.repeat([0, 1, 1000], [30, 69, 1]) @ rotation.T))
    assert law.weights.tolist() == [0.3, 0.69, 0.01]
    assert sc.Empirical([1, 2], [1e308, 1e308]).weights.tolist() == [0.5, 0.5]


def test_a_high_moment_far_from_the_kernels_scale():
    """100·(G - I) for G of law MP(1e-4), whose moments are Narayana polynomials; in exact arithmetic."""
    gamma, order = Fraction(1, 10_000), 200
    raw = [1] + [
        Fraction(sum(math.comb(k, r) * math.comb(k, r + 1) * 10_000 ** (k - r) for r in range(k)), k) * gamma**k
        for k in range(1, order + 1)
    ]
    central = sum(math.comb(order, k) * (-1) ** k * raw[k] for k in range(order + 1))
    law = sc.limit_spectrum([0, -100, 100], sc.Empirical([1]), [1e-4], "identity")
    assert law.moment(order) == pytest.approx(float(central * 100**order), rel=1e-11)  # 200 steps that each cancel.


def test_a_high_moment_of_a_small_kernel_with_a_far_edge():
    law = sc.limit_spectrum([0, 0, 1e-2], sc.Empirical([1]), [100], "abs")
    exact = sum(math.comb(200, r) * math.comb(200, r + 1) * 100**r for r in range(200)) / (200 * 100**200)
    assert law.moment(200) == pytest.approx(exact, rel=1e-12)  # Sums of positive terms.


@pytest.mark.parametrize("gap", [1e-7, 1e-8, 1e-10, -1e-10, 1e-13])
def test_a_ratio_near_one(gap):
    gamma = 1 - gap
    law, root = sc.limit_spectrum("ck", sc.Empirical([1]), [gamma], "tanh"), gamma**0.5
    low, high = ((1 - gamma) / (1 + root)) ** 2, (1 + root) ** 2
    np.testing.assert_allclose(law.support, [(low, high)], rtol=0, atol=1e-10)  # The documented accuracy.
    assert law.expect() == pytest.approx(1, abs=1e-10)
    if gap == 1e-7:
        assert law.condition_number == pytest.approx(high / low, rel=1e-6)  # As documented.
    elif gap > 0:
        with pytest.raises(sc.PrecisionError, match="can't resolve"):
            _ = law.condition_number


def test_an_edge_that_cancellation_puts_at_zero():
    """Xᵀ(I - WᵀW)X has as many negative eigenvalues as W has rows."""
    law = sc.limit_spectrum([0, 0, 1, -1], MP(0.5), [0.5, 4], "identity")
    (_, top), (bottom, _) = law.support
    assert top == pytest.approx(0, abs=1e-10)  # The documented accuracy, here and below.
    assert law.cdf([0, bottom]) == pytest.approx([0.25, 0.25], abs=1e-10)
    assert law.stieltjes(-1e-6 + 1e-20j).imag > 1e-4 > 1e-15 > law.stieltjes(1e-6 + 1e-20j).imag
