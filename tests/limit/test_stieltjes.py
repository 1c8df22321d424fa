import json
from pathlib import Path

import numpy as np
import pytest

import spectral_core as sc
from law_tools import activation_with, mp_law
from spectral_core.reference import appendix_a, pennington_worah

# From the paper's own recursion at 40 digits.
REFERENCE = json.loads(Path(__file__).with_name("reference_values.json").read_text())
FIGURE_1 = {"inputs": sc.MarchenkoPastur(3.0), "gammas": [0.5] * 5, "activation": "arctan"}


@pytest.mark.parametrize("case", REFERENCE, ids=lambda case: f"{case['kernel']}-{case['activation']}")
def test_reference_values(case):
    given = case["inputs"]
    inputs = sc.Empirical(given["eigenvalues"]) if "eigenvalues" in given else sc.MarchenkoPastur(*given.values())
    law = sc.limit_spectrum(
        case["kernel"], inputs, case["gammas"], case["activation"], learning_rates=case["learning_rates"]
    )
    z, m = (np.array([complex(*point[name]) for point in case["points"]]) for name in "zm")
    sigma = sc.Activation.named(case["activation"])
    assert (sigma.b**2, sigma.a) == pytest.approx((case["b2"], case["a"]), rel=1e-12)
    # The documented accuracy, asked of each part: Im m is as small as 5e-11 here.
    np.testing.assert_allclose(law.stieltjes(z).real, m.real, rtol=1e-10)
    np.testing.assert_allclose(law.stieltjes(z).imag, m.imag, rtol=1e-10)


@pytest.mark.parametrize(
    ("kernel", "inputs", "activation", "rates", "height"),
    [
        ("ck", sc.MarchenkoPastur(3.0), "arctan", None, 0.1),
        ("ntk", sc.MarchenkoPastur(0.5), "relu", [2, 0, 0.5, 1], 0.1),
        ([0.3, -1, 0, 0.5, 2], sc.Empirical([0, 0.5, 2.5]), "tanh", None, 3),
        ([0, 1, 1, 0, 1], sc.MarchenkoPastur(2.0), "identity", None, 0.1),
    ],
)
def test_appendix_a_agrees(kernel, inputs, activation, rates, height):
    z, network = np.linspace(-3, 8, 12) + 1j * height, (kernel, inputs, [0.5, 2, 0.7], activation)
    fast = sc.limit_spectrum(*network, learning_rates=rates).stieltjes(z)
    # The iteration stops at a step of 1e-13, and contracts by as little as 1% a sweep.
    np.testing.assert_allclose(appendix_a(z, *network, learning_rates=rates), fast, rtol=1e-10)


@pytest.mark.parametrize("activation", ["tanh", "relu", "abs", "identity"])
@pytest.mark.parametrize(("gamma0", "gamma1"), [(3, 0.5), (0.2, 4), (1, 1)])
def test_the_quartic_agrees(activation, gamma0, gamma1):
    z = np.linspace(-1, 14, 31) + 1e-3j
    fast = sc.limit_spectrum("ck", sc.MarchenkoPastur(gamma0), [gamma1], activation).stieltjes(z)
    # A quartic's roots lose about four digits where they come within 1e-3 of each other.
    np.testing.assert_allclose(pennington_worah(z, gamma0, gamma1, activation), fast, rtol=1e-9)


def test_each_ck_layer_is_a_marchenko_pastur_map_of_the_one_below():
    """m(z) = ∫ dμ(x) / ((ν + βx)(1 - γ - γzm) - z), where μ is the layer below."""
    rng = np.random.default_rng(0)
    gammas, names = 10 ** rng.uniform(-1, 1, 6), ["tanh", "relu", "identity", "gelu", "sin", "elu"]
    z = rng.uniform(-1, 6, 40) + 1j * 10 ** rng.uniform(-6, 0, 40)
    laws = [sc.limit_spectrum("ck", sc.MarchenkoPastur(2.0), gammas, names, layer=layer) for layer in range(7)]
    for below, law, gamma, name in zip(laws, laws[1:], gammas, names, strict=False):
        beta, m = sc.Activation.named(name).b ** 2, law.stieltjes(z)
        p = 1 - gamma - gamma * z * m
        # Forming p cancels up to three digits.
        np.testing.assert_allclose(below.stieltjes((z / p - 1 + beta) / beta) / (beta * p), m, rtol=1e-10)


def test_points_may_lie_anywhere_in_any_order_and_shape():
    law = sc.limit_spectrum("ntk", **FIGURE_1)
    rng = np.random.default_rng(1)
    z = rng.uniform(-5, 70, (4, 5, 6)) + 1j * rng.choice([-1, 1], (4, 5, 6)) * 10 ** rng.uniform(-12, 1, (4, 5, 6))
    one_by_one = np.vectorize(law.stieltjes)(z)
    np.testing.assert_allclose(law.stieltjes(z), one_by_one, rtol=1e-12)  # Each is solved to about 1e-14.
    np.testing.assert_allclose(law.stieltjes(z.conj()), one_by_one.conj(), rtol=1e-12)
    assert law.stieltjes(np.empty((0, 3))).shape == (0, 3)
    assert law.stieltjes([1e200, np.inf, 1e60j]) == pytest.approx([-1e-200, 0, 1e-60j], rel=1e-15, abs=0)


@pytest.mark.parametrize("gamma", [0.25, 4])
def test_real_points_off_the_support(gamma):
    low, high = (1 - gamma**0.5) ** 2, (1 + gamma**0.5) ** 2
    x = np.array([-3, -1e-40, 1e-9, low / 2, low * (1 - 1e-6), high * (1 + 1e-6), 100])
    root = np.sqrt((x - low) * (x - high)) * np.where(x > high, 1, -1)
    # Each form of the quadratic's root is free of cancellation where it is used.
    exact = np.where((x < low) & (gamma > 1), (1 - gamma - x + root) / (2 * gamma * x), 0.0)
    np.divide(2, 1 - gamma - x - root, out=exact, where=exact == 0)
    m = mp_law(gamma).stieltjes(x)
    np.testing.assert_allclose(m.real, exact, rtol=1e-11)  # 1e-6 from an edge, round-off grows a thousandfold.
    assert not m.imag.any()


def test_a_real_point_on_the_support_is_refused():
    for law, x in [(mp_law(0.25), 1.0), (mp_law(4), 0.0), (mp_law(1), 0.0)]:
        with pytest.raises(ValueError, match=f"z = {x} is on the support"):
            law.stieltjes([-1, x])
    assert mp_law(0.25).stieltjes(0) == pytest.approx(4 / 3, rel=1e-14)


def test_a_point_that_cannot_be_solved_is_named():
    with pytest.raises(sc.ConvergenceError, match=r"z = 1e-40j"):
        mp_law(1).stieltjes([1j, 1e-40j])


def test_a_zero_of_m_in_a_gap():
    """There the chain's unknowns pass through infinity, though m is smooth."""
    law = sc.limit_spectrum([0, 1, 0.01], sc.Empirical([0.5, 1.5]), [0.5], "identity")
    (_, low), (high, _) = law.support
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if law.stieltjes(middle).real < 0 else (low, middle)
    m = law.stieltjes(low + np.array([-1e-4, 0, 1e-4, 1e-12j]))
    slope = (m[2] - m[0]).real / 2e-4
    assert abs(m[1]) < 1e-12
    assert m[3].imag == pytest.approx(1e-12 * slope, rel=1e-6)  # The central difference is good to 1e-7.


def test_b_of_zero_forgets_the_input():
    z = np.linspace(-1, 9, 21) + 1e-6j
    ck = sc.limit_spectrum("ck", sc.Empirical([0, 2]), [3, 0.5], "abs")
    ntk = sc.limit_spectrum("ntk", sc.Empirical([0, 2]), [3, 0.5], "abs")
    a = np.pi / (np.pi - 2)
    assert ntk.shift == pytest.approx(a + a * a, rel=1e-12)
    np.testing.assert_allclose(ck.stieltjes(z), mp_law(0.5).stieltjes(z), rtol=1e-12)
    np.testing.assert_allclose(ntk.shifted().stieltjes(z), mp_law(0.5).stieltjes(z), rtol=1e-12)


def test_many_eigenvalues_are_summed_to_round_off():
    rng = np.random.default_rng(2)
    values = np.append(rng.gamma(0.5, 1.5, 4990), rng.uniform(20, 300, 10))
    gamma, b2 = 0.05, 0.97
    z = np.geomspace(1e-3, 400, 300) + 1j * 10 ** rng.uniform(-12, -2, 300)
    m = sc.limit_spectrum("ck", sc.Empirical(values), [gamma], activation_with(b2)).stieltjes(z)
    p = 1 - gamma - gamma * z * m
    direct = (1 / (np.outer(p, 1 - b2 + b2 * values) - z[:, None])).mean(axis=1)
    np.testing.assert_allclose(direct, m, rtol=1e-11)  # The residual's round-off grows near narrow islands.


def test_a_feature_covariance_solves_silversteins_equation():
    spectrum, gamma = sc.Empirical([0, 0.5, 3], [1, 2, 1]), 0.8
    z = np.linspace(-1, 9, 41) + 1e-4j
    m = sc.limit_spectrum("ck", sc.MarchenkoPastur(gamma, spectrum), [1], "tanh", layer=0).stieltjes(z)
    s = spectrum.eigenvalues
    np.testing.assert_allclose(1 / ((s / (1 + gamma * np.outer(m, s))) @ spectrum.weights - z), m, rtol=1e-11)
    assert (m.imag > 0).all()
