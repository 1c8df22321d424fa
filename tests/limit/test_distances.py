import numpy as np
import pytest
from scipy import stats

import spectral_core as sc
from law_tools import gaussian_samples, mp_law


def gram_eigenvalues(n, d):
    x = gaussian_samples(n, d, seed=0)
    return np.linalg.eigvalsh(x @ x.T)


def test_ks_without_atoms_is_scipys():
    law, values = mp_law(0.5), gram_eigenvalues(50, 100)
    assert sc.ks_distance(law, values) == pytest.approx(stats.kstest(values, law.cdf).statistic, abs=1e-14)


def test_round_off_about_an_atom_is_no_distance():
    """The 150 zeros scatter to both sides of 0. What is left is the bulk's distance, in its share of the mass."""
    values = gram_eigenvalues(200, 50)
    bulk = stats.kstest(values[150:] / 4, mp_law(0.25).cdf).statistic
    assert sc.ks_distance(mp_law(4), values) == pytest.approx(bulk / 4, abs=1e-12)  # The cdf's accuracy.


def test_a_wrong_mass_at_an_atom_is_a_distance():
    law = sc.limit_spectrum([1, 1, 0], sc.Empirical([0, 2]), [1], "tanh")
    assert sc.ks_distance(law, [1, 3, 3, 3]) == 0.25
    assert sc.wasserstein_distance(law, [1, 3, 3, 3]) == pytest.approx(0.5, rel=1e-14)


@pytest.mark.parametrize(("n", "d"), [(60, 120), (60, 60), (60, 15)])
def test_wasserstein_by_quantiles(n, d):
    law, values = mp_law(n / d), gram_eigenvalues(n, d)
    q = (np.arange(n * 2000) + 0.5) / (n * 2000)
    # The midpoint rule errs by (its step)^(5/3) at an edge.
    assert sc.wasserstein_distance(law, values) == pytest.approx(np.abs(law.ppf(q) - values.repeat(2000)).mean(), 1e-5)


def test_round_off_as_wide_as_the_law_is_refused():
    with pytest.raises(sc.PrecisionError, match="no KS distance"):
        sc.ks_distance(mp_law(0.5), [0.5, 1, 1e16])
