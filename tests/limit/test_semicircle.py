"""A kernel plus a free semicircular noise."""

import numpy as np
import pytest
from scipy import stats

import spectral_core as sc
from law_tools import integrate
from spectral_core.limit.chain import build_chain

MP = sc.MarchenkoPastur
LAYER = [(1.0, 0.7, 0.3)]


def noisy_law(inputs, coefficients, variance, gammas=(2.0, 0.5)):
    chain = build_chain(inputs, np.array(gammas), [LAYER] * 2, np.array(coefficients, float), variance=variance)
    return sc.LimitLaw(chain, 0.0)


@pytest.mark.parametrize(("inputs", "variance"), [(MP(3), 2.0), (sc.Empirical([0, 2]), 1e-200), (MP(1), 1e200)])
def test_the_noise_alone_is_wigners_semicircle(inputs, variance):
    law, wigner = noisy_law(inputs, [0, 0, 0], variance), stats.semicircular(scale=2 * variance**0.5)
    x = np.linspace(-2.2, 2.2, 23).round(1) * variance**0.5 * 0.99
    # The documented accuracies, here and below.
    np.testing.assert_allclose(law.cdf(x), wigner.cdf(x), rtol=0, atol=1e-12)
    np.testing.assert_allclose(law.pdf(x), wigner.pdf(x), rtol=1e-10)
    np.testing.assert_allclose(law.support, [wigner.support()], rtol=1e-10)
    assert (law.atoms, law.mean(), law.condition_number) == ([], 0, np.inf)
    assert law.var() == pytest.approx(variance, rel=1e-14)


@pytest.mark.parametrize(
    ("inputs", "coefficients"),
    [(MP(3), [0, 1, 0]), (MP(0.5), [-1, 0.3, 2]), (sc.Empirical([0, 0, 3]), [1, 0, 0]), (MP(1), [0, 0, -1])],
)
@pytest.mark.parametrize("variance", [1e-8, 0.3])
def test_the_law_is_the_free_convolution(inputs, coefficients, variance):
    """Pastur's equation: m(z) is the noiseless law's m at z + v·m(z)."""
    law, plain = noisy_law(inputs, coefficients, variance), noisy_law(inputs, coefficients, 0)
    x = law.ppf(np.linspace(0.03, 0.97, 12))
    m = law.stieltjes(x + 1e-13j)
    # Rounding z + v·m by 1e-16 moves m by that over the narrowest peak's width of 1e-4.
    np.testing.assert_allclose(m, plain.stieltjes(x + 1e-13j + variance * m), rtol=1e-10)
    assert law.atoms == []
    assert law.var() == pytest.approx(plain.var() + variance, rel=1e-13)
    assert [integrate(law), integrate(law, lambda x: x**4)] == pytest.approx([1, law.moment(4)], rel=1e-8)


@pytest.mark.parametrize("variance", [-1, np.nan, np.inf])
def test_a_bad_variance_is_refused(variance):
    with pytest.raises(ValueError, match="variance"):
        noisy_law(MP(1), [0, 0, 1], variance)
