import math
import pickle

import mpmath as mp
import numpy as np
import pytest

import spectral_core as sc
from law_tools import activation_with, integrate, mp_law

MP = sc.MarchenkoPastur
ISLANDS = sc.Empirical([0.9, 1.0, 30, 30.5, 200], [1, 1, 1e-5, 1e-5, 1e-7])
HARD_CASES = {
    "figure-1-ck": ("ck", MP(3), [0.5] * 5, "arctan"),
    "figure-1-ntk": ("ntk", MP(3), [0.5] * 5, "arctan"),
    "atom-and-gap": ("ck", MP(0.5), [0.25, 4, 2], "relu"),
    "hard-edge": ("ck", MP(2), [0.3, 1], "tanh"),
    "fuss-catalan": ("ck", MP(1), [1, 1], "identity"),
    "hard-edge-beside-an-atom": ("ck", MP(0.5), [4, 4], "identity"),
    "narrow-islands": ("ck", ISLANDS, [0.01], "sigmoid"),
    "twenty-atoms": ("ck", sc.Empirical(np.geomspace(0.1, 10, 20)), [0.02], "identity"),
    "atoms-from-the-input": ("ntk", sc.Empirical([0, 0.5, 2.5]), [20, 30], "tanh"),
    "every-scale": ([0, 1e-12, 1e-8, 1e-4, 1], MP(0.5), [5, 5, 5], activation_with(1e-4)),
    "mixed-signs": ([0.5, -1, 0, 2, -0.3], MP(2), [0.5, 3, 0.2], "gelu"),
    "atom-in-the-bulk": ([0, 1, -1], MP(2), [0.5], "identity"),
    "two-sided-hard-edge": ([0, 0, 1, -1], MP(1), [2, 2], "abs"),
    "covariance": ("ntk", MP(0.05, sc.Empirical([0, 0.5, 3], [1, 2, 1])), [0.1, 0.1], ["tanh", "relu"]),
    "deep": ("ck", MP(3), [0.1] * 100, "erf"),
}


@pytest.fixture(scope="module", params=HARD_CASES)
def law(request):
    return sc.limit_spectrum(*HARD_CASES[request.param])


@pytest.mark.parametrize("gamma", [0.25, 1, 4])
def test_marchenko_pastur_in_closed_form(gamma):
    low, high = (1 - gamma**0.5) ** 2, (1 + gamma**0.5) ** 2
    atom = max(0, 1 - 1 / gamma)

    def exact_cdf(x):
        # In the angle θ of x = 1 + γ - 2√γ cos θ the density integrates to elementary functions.
        x, g = mp.mpf(x), mp.mpf(gamma)
        theta = mp.acos((1 + g - x) / (2 * mp.sqrt(g)))
        bend = 2 * abs(1 - g) * mp.atan2((1 + mp.sqrt(g)) * mp.tan(theta / 2), abs(1 - mp.sqrt(g)))
        return float(atom + (2 * mp.sqrt(g) * mp.sin(theta) + (1 + g) * theta - bend) / (2 * mp.pi * g))

    near = np.geomspace(1e-14, 0.5, 30) * (high - low)
    x = np.concatenate([low + near, high - near, [1e-17, 1e-30, 1e-60] if gamma == 1 else []])
    # As an input, and as a layer on orthonormal inputs. 1e-10 is the documented accuracy.
    for law in (mp_law(gamma), sc.limit_spectrum("ck", sc.Empirical([1]), [gamma], "tanh")):
        np.testing.assert_allclose(law.support, [(low, high)], rtol=0, atol=1e-12)
        assert law.atoms == ([(0, atom)] if atom else [])
        with mp.workdps(90):
            np.testing.assert_allclose(law.cdf(x), [exact_cdf(point) for point in x], rtol=0, atol=1e-12)
        # The density is as well conditioned as the distance to the edge: 1e-16 / 1e-7 here.
        inner = x[(np.minimum(x - low, high - x) > 1e-7) | (x < 1e-7)]
        exact_pdf = np.sqrt((high - inner) * (inner - low)) / (2 * np.pi * gamma * inner)
        np.testing.assert_allclose(law.pdf(inner), exact_pdf, rtol=1e-7)
        assert law.cdf([-np.inf, -1e-300, 0, high + 1, np.inf]).tolist() == [0, 0, atom, 1, 1]
    assert mp_law(gamma).pdf(0) == (np.inf if gamma == 1 else 0)


def test_the_density_and_atoms_hold_all_the_mass(law):
    assert integrate(law) == pytest.approx(1, abs=1e-8)  # The documented bound; it includes the quadrature's error.


def test_moments_from_the_series_match_the_density(law):
    for k in (1, 2, 3):
        scale = law.moment(4) ** (k / 4)
        assert integrate(law, lambda x, k=k: x**k) == pytest.approx(law.moment(k), abs=1e-7 * scale)  # As above.
    assert (law.mean(), law.var()) == pytest.approx((law.moment(1), law.moment(2) - law.moment(1) ** 2), rel=1e-11)


def test_the_cdf_rises_and_ppf_inverts_it(law):
    q = np.sort(np.append(np.random.default_rng(0).random(300), [1e-9, 1 - 1e-9]))
    x = law.ppf(q)
    assert (np.diff(x) >= 0).all()
    at_atom = np.isin(x, [place for place, _ in law.atoms])
    np.testing.assert_allclose(law.cdf(x)[~at_atom], q[~at_atom], rtol=0, atol=1e-11)  # pdf times x's round-off.
    assert (law.cdf(x[at_atom]) >= q[at_atom]).all()
    assert (law.cdf(np.nextafter(x[at_atom] - 1e-12, -np.inf)) < q[at_atom]).all()
    low, high = law.ppf([0, 1])
    cdf = law.cdf(np.linspace(low - 1, high + 1, 2000))
    assert (cdf[0], cdf[-1]) == (0, 1)
    assert np.diff(cdf).min() >= 0


def test_many_quantiles_at_once_are_those_of_a_few(law):
    """Many start from a spline through some of them, in any order and with repeats."""
    q = np.random.default_rng(0).integers(1, 4000, 4000) / 4000
    few = [law.ppf(level) for level in q[:12]]
    # Each is within the cdf's round-off of its level, or within x's own where the density is high.
    np.testing.assert_allclose(law.cdf(law.ppf(q)[:12]), law.cdf(few), rtol=0, atol=1e-11)
    assert (np.diff(law.ppf(np.sort(q))) >= 0).all()


def test_the_support_is_where_the_density_lives(law):
    """By m just above the axis, which doesn't use the support: Im m tends to π·pdf inside, and falls with η outside."""
    support = np.array(law.shifted().support)
    for low, high in support:
        x = low + (high - low) * np.linspace(1e-6, 1 - 1e-6, 500)
        eta = 1e-20 * (high - low)
        miss = law.shifted().stieltjes(x + 1j * eta).imag / np.pi / law.shifted().pdf(x) - 1
        # A density is only as well known as the distance to its edge, which a few roundings of x blur.
        assert (np.abs(miss) <= 1e-7 + 1e-14 * np.abs(x) / np.minimum(x - low, high - x)).all()
    for low, high in zip(support[:-1, 1], support[1:, 0], strict=True):
        x = low + (high - low) * np.linspace(1e-6, 1 - 1e-6, 50)
        assert not law.shifted().stieltjes(x).imag.any()


def test_the_curve_follows_the_law(law):
    x, pdf, cdf = law.curve()
    assert (np.diff(x) >= 0).all()
    assert np.isfinite(pdf).all()
    np.testing.assert_allclose(cdf, law.cdf(x), rtol=0, atol=1e-9)  # x is rounded once more, by the shift.


def test_a_gap_opens_exactly_at_the_cusp():
    """For MP(γ) ⊠ two atoms, a gap exists iff x′(m) > 0 somewhere between the poles (Silverstein and Choi)."""
    t = np.array([0.5, 1.5])
    m = np.linspace(-1 / t[0], -1 / t[1], 2_000_001)[1:-1, None]
    critical = 1 / ((m * t / (1 + m * t)) ** 2).mean(axis=1).min()
    for gamma, intervals in [(critical * (1 - 1e-6), 2), (critical * (1 + 1e-6), 1)]:
        assert len(sc.limit_spectrum("ck", sc.Empirical(t), [gamma], "identity").support) == intervals


def test_known_moments():
    law = sc.limit_spectrum("ck", MP(3), [0.5, 0.5], activation_with(0.9))
    assert law.moment([0, 1, 2, 3, 4]) == pytest.approx([1, 1, 3.8733, 21.052274, 131.62301343], rel=1e-7)
    product = sc.limit_spectrum("ck", MP(1), [1, 1], "identity")
    fuss_catalan = [math.comb(4 * k, k) / (3 * k + 1) for k in range(12)]
    assert product.moment(range(12)) == pytest.approx(fuss_catalan, rel=1e-13)  # Sums of positive terms.
    np.testing.assert_allclose(product.support, [(0, 4**4 / 3**3)], rtol=1e-12)


def test_a_kernel_of_the_input_alone_is_its_atoms():
    law = sc.limit_spectrum([1, 2, 0], sc.Empirical([0, 0.1, 0.1, 3]), [1], "tanh")
    assert (law.support, law.atoms) == ([], [(1, 0.25), (1.2, 0.5), (7, 0.25)])
    assert law.cdf([0.9, 1, 1.2, 6.9, 7]).tolist() == [0, 0.25, 0.75, 0.75, 1]
    assert law.ppf([0, 0.25, 0.26, 1]).tolist() == [1, 1, 1.2, 7]
    assert law.stieltjes(2) == pytest.approx(-0.25 - 0.5 / 0.8 + 0.05, rel=1e-14)
    assert sc.limit_spectrum([2, 0, 0], MP(2), [1], "tanh").atoms == [(2, 1)]


def test_mass_below_float64_is_a_stated_limit():
    law = sc.limit_spectrum("ck", MP(1), [1] * 100, "identity")
    np.testing.assert_allclose(law.support, [(0, 102**102 / 101**101)], rtol=1e-11)  # Round-off of 100 layers.
    assert law.cdf(law.ppf(0.5)) == pytest.approx(0.5, abs=1e-12)
    for ask in (lambda: law.ppf(0.01), lambda: law.cdf(1e-120), lambda: law.pdf(1e-120)):
        with pytest.raises(sc.PrecisionError, match=r"can't resolve the mass 0\.1"):
            ask()
    with pytest.raises(sc.PrecisionError, match="can't resolve"):
        _ = sc.limit_spectrum("ck", MP(0.999), [0.999] * 100, "identity").support


def test_a_swamping_shift_is_a_stated_limit():
    law = sc.limit_spectrum("ntk", MP(3), [0.5] * 100, "relu")
    for ask in (lambda: law.support, lambda: law.ppf(0.5), lambda: law.cdf(law.shift), law.curve):
        with pytest.raises(sc.PrecisionError, match=r"swamps.*shifted\(\)"):
            ask()
    b2 = np.pi / (2 * np.pi - 2)
    assert law.shifted().mean() == pytest.approx((1 - b2**101) / (1 - b2), rel=1e-12)
    assert integrate(law.shifted()) == pytest.approx(1, abs=1e-8)
    assert law.stieltjes(-1) == pytest.approx(1 / law.shift, rel=1e-14)


def test_a_law_pickles(law):
    assert pickle.loads(pickle.dumps(law)).support == law.support
