"""The methods that a user of scipy.stats expects, against a scipy distribution with Marchenko-Pastur's density."""

import math

import numpy as np
import pytest
from scipy import stats

import spectral_core as sc
from law_tools import mp_law

GAMMA, LOW, HIGH = 0.25, 0.25, 2.25


class MarchenkoPastur(stats.rv_continuous):
    def _pdf(self, x):
        return np.sqrt((HIGH - x) * (x - LOW)) / (2 * np.pi * GAMMA * x)


LAW, SCIPY = mp_law(GAMMA), MarchenkoPastur(a=LOW, b=HIGH)()


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("sf", [[[0, 0.5], [2, 3]]]),
        ("logpdf", [[0, 0.5, 2]]),
        ("isf", [[0, 0.3, 1]]),
        ("median", []),
        ("interval", [0.9]),
        ("expect", []),
        ("expect", [math.log, 0.5, 2]),
        ("expect", [math.sqrt, None, 1, True]),
    ],
)
def test_a_method_agrees_with_scipy(method, arguments):
    ours, theirs = (getattr(law, method)(*arguments) for law in (LAW, SCIPY))
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-7)  # SciPy's quadrature stops at 1.5e-8.


def test_expectations_count_atoms_and_follow_hard_edges():
    with_atom = mp_law(4)
    assert with_atom.expect(lambda x: 1, lb=0, ub=0) == 0.75
    assert with_atom.expect(lb=1e-9, conditional=True) == pytest.approx(4, rel=1e-10)  # The documented accuracy.
    assert mp_law(1).expect(math.log) == pytest.approx(-1, abs=1e-9)  # The log-determinant of a square matrix.
    deep = sc.limit_spectrum("ck", sc.MarchenkoPastur(1), [1] * 30, "identity")
    assert deep.expect(epsrel=1e-6) == pytest.approx(1, rel=1e-6)
    with pytest.raises(sc.PrecisionError, match="can't resolve"):
        deep.expect(math.log)  # A thousandth of the mass lies below 1e-100.


def test_draws_follow_the_law_and_the_seed():
    law = sc.limit_spectrum("ntk", sc.MarchenkoPastur(3), [2, 4], "tanh")
    draws = law.rvs(size=(2, 1000), random_state=0)
    assert draws.shape == (2, 1000)
    assert sc.ks_distance(law, draws.ravel()) < 1.95 / 2000**0.5  # Kolmogorov's 0.1% level.
    assert law.rvs(random_state=0) == law.rvs(random_state=np.random.RandomState(0)) == pytest.approx(draws[0, 0])
    assert law.rvs(3, np.random.default_rng(1)).tolist() == law.ppf(np.random.default_rng(1).random(3)).tolist()


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda: LAW.isf(2), "q must be from 0 to 1"),
        (lambda: LAW.interval(-0.1), "confidence must be from 0 to 1"),
        (lambda: LAW.expect(lb=2, ub=1), "lb must not be above ub"),
        (lambda: LAW.expect(lb=3, conditional=True), "no mass"),
    ],
)
def test_a_bad_argument_is_named(ask, cause):
    with pytest.raises(ValueError, match=cause):
        ask()
