import pickle

import mpmath as mp
import numpy as np
import pytest

import spectral_core as sc
from spectral_core.model.activations import NAMES

EXACT = {
    "arctan": mp.atan,
    "tanh": mp.tanh,
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "erf": mp.erf,
    "relu": lambda x: max(x, 0),
    "leaky_relu": lambda x: x if x > 0 else x / 100,
    "elu": lambda x: x if x > 0 else mp.expm1(x),
    "gelu": lambda x: x * mp.ncdf(x),
    "silu": lambda x: x / (1 + mp.exp(-x)),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "sin": mp.sin,
    "cos": mp.cos,
    "abs": abs,
    "identity": lambda x: x,
}


def exact_b_and_a(f, kinks=(0,)):
    """By mpmath's quadrature and numerical derivative, so our derivative formulas are checked too."""

    def mean(g):
        return mp.quad(lambda x: g(x) * mp.npdf(x), sorted([-12, -3, *kinks, 3, 12]), method="gauss-legendre")

    with mp.workdps(17):
        variance = mean(lambda x: f(x) ** 2) - mean(f) ** 2
        return float(mean(lambda x: x * f(x)) / mp.sqrt(variance)), float(mean(lambda x: mp.diff(f, x) ** 2) / variance)


@pytest.mark.parametrize("name", NAMES)
def test_built_in_constants(name):
    sigma = sc.Activation.named(name)
    # 1e-12 is the documented accuracy of b and a.
    assert (sigma.b, sigma.a) == pytest.approx(exact_b_and_a(EXACT[name]), abs=1e-12)
    assert pickle.loads(pickle.dumps(sigma)) is sigma


def test_kinks_of_a_users_function_are_found():
    sigma = sc.Activation(lambda x: np.clip(x, -0.3, 1.1), lambda x: (x > -0.3) & (x < 1.1))
    exact = exact_b_and_a(lambda x: min(max(x, -0.3), 1.1), kinks=(-0.3, 1.1))
    assert (sigma.b, sigma.a) == pytest.approx(exact, abs=1e-12)
    assert sigma.kinks == pytest.approx((-0.3, 1.1), abs=1e-11)


def test_linear_and_even_functions_are_exactly_so():
    linear = sc.Activation(lambda x: 0.3 - 1.7 * x, lambda x: -1.7)
    assert (linear.b, linear.a, linear.nonlinearity) == (-1, 1, 0)
    assert sc.Activation.named("leaky_relu", slope=1).nonlinearity == 0
    assert sc.Activation.named("cos").b == sc.Activation.named("abs").b == 0


@pytest.mark.parametrize("order", "CF")
def test_apply_works_in_place(order):
    sigma, h = sc.Activation.named("tanh"), np.random.default_rng(0).normal(size=(300, 200))
    values, slopes = h.copy(order), np.empty(h.shape, order=order)
    sigma.apply(values, slopes=slopes)
    # A few roundings of numbers near 1.
    np.testing.assert_allclose(values, np.tanh(h) / sigma.scale, rtol=0, atol=1e-14)
    np.testing.assert_allclose(slopes, 1 / np.cosh(h) ** 2 / sigma.scale, rtol=0, atol=1e-14)


@pytest.mark.parametrize(
    ("f", "derivative", "cause"),
    [
        (np.ones_like, np.zeros_like, "constant"),
        (np.zeros_like, np.zeros_like, "constant"),
        (np.tanh, np.cos, "not the function's derivative"),
        (np.cos, np.sin, "not the function's derivative"),
        (np.sign, np.zeros_like, "jump"),
        (lambda x: np.where(x > 1, np.nan, x), np.ones_like, "NaN"),
        (lambda x: max(x, 0), np.ones_like, "NumPy arrays"),
        (lambda x: np.exp(x * x / 4), lambda x: x / 2 * np.exp(x * x / 4), "grows too fast"),
    ],
)
def test_unusable_functions_are_named(f, derivative, cause):
    with pytest.raises(ValueError, match=cause):
        sc.Activation(f, derivative)


def test_unknown_names_list_the_choices():
    with pytest.raises(ValueError, match=r"'rleu'.*relu"):
        sc.Activation.named("rleu")
    with pytest.raises(ValueError, match=r"'slop'.*slope"):
        sc.Activation.named("leaky_relu", slop=0.1)
