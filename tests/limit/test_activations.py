import pickle

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import spectral_core as sc
from spectral_core.model.activations import NAMES
from spectral_core.model.derivative_check import nearest_fault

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
        (lambda x: np.sin(30 * x), lambda x: np.cos(30 * x), "not the function's derivative"),
        (lambda x: x + np.sin(300 * x) / 300, np.ones_like, "not the function's derivative"),
        (lambda x: x + np.sin(1e4 * x) * 1e-7, np.ones_like, "not the function's derivative"),
        (np.positive, lambda x: 1 + np.cos(50 * x) / 1000, "not the function's derivative"),
        (lambda x: 1e-30 * np.sin(30 * x), lambda x: 1e-30 * np.cos(30 * x), "not the function's derivative"),
        (lambda x: np.clip(x, 0, 9), lambda x: x > 0, "not the function's derivative.* near x = 9"),
        (lambda x: np.round(2 * x) / 2, np.ones_like, "jump"),
        (lambda x: np.round(8 * x) / 8, np.ones_like, "jump"),
        (lambda x: x + 1e-6 * (x > -7.3), np.ones_like, "jump, near x = -7.3"),
        (lambda x: x + (x > 8), np.ones_like, "jump, near x = 8"),
        (lambda x: np.exp(1j * x), lambda x: 1j * np.exp(1j * x), "real numbers"),
        (lambda x: np.where(x > 1, np.nan, x), np.ones_like, "NaN"),
        (lambda x: max(x, 0), np.ones_like, "NumPy arrays"),
        (lambda x: np.exp(x * x / 4), lambda x: x / 2 * np.exp(x * x / 4), "grows too fast"),
    ],
)
def test_unusable_functions_are_named(f, derivative, cause):
    with pytest.raises(ValueError, match=cause):
        sc.Activation(f, derivative)


@pytest.mark.parametrize("name", NAMES)
def test_built_in_derivatives_are_right_far_from_zero(name):
    sigma = sc.Activation.named(name)
    assert nearest_fault(sigma.values_and_slopes, sigma.scale, 0, 1e3 if name in ("sin", "cos") else 1e12) == np.inf


def test_a_fast_sine_has_its_closed_form():
    sigma = sc.Activation(lambda x: np.sin(30 * x), lambda x: 30 * np.cos(30 * x))
    # E sin² = E cos² = 1/2, to within exp(-1800).
    assert (sigma.b, sigma.a) == pytest.approx((0, 900), abs=1e-9)


@pytest.mark.parametrize(
    ("f", "derivative"),
    [
        (lambda x: np.where(x > 20, x, np.log1p(np.exp(np.minimum(x, 20)))), special.expit),
        (lambda x: np.sqrt(x * x + 1) - x, lambda x: x / np.sqrt(x * x + 1) - 1),
        (lambda x: np.abs(x - 0.3) ** 1.5, lambda x: 1.5 * np.sign(x - 0.3) * np.abs(x - 0.3) ** 0.5),
        (lambda x: np.tanh(1e4 * x), lambda x: 1e4 * (1 - np.tanh(1e4 * x) ** 2)),
        (lambda x: np.clip(x, -700.1, 33.3), lambda x: (x > -700.1) & (x < 33.3)),
        (lambda x: x + np.sin(x) ** 2, lambda x: 1 + np.sin(2 * x)),
    ],
    ids=["switched formula", "cancellation", "cusp", "steep", "far kinks", "snake"],
)
def test_sound_functions_pass_at_any_reach(f, derivative):
    x = np.array([-1e5, 0.1, 1e5])
    np.testing.assert_array_equal(sc.Activation(f, derivative).values_and_slopes(x), (f(x), derivative(x)))


@pytest.mark.parametrize(
    ("f", "derivative"),
    [(lambda x: np.clip(x, 0, 40), lambda x: x > 0), (lambda x: np.maximum(x, 0) + (x < -40), lambda x: x > 0)],
    ids=["derivative", "jump"],
)
def test_a_far_fault_is_refused_only_by_networks_that_reach_it(f, derivative):
    sigma, x, inputs = sc.Activation(f, derivative), np.eye(5), sc.MarchenkoPastur(1)
    for scales in ({"weight_scale": 30}, {"bias_scale": 30}):
        with pytest.raises(ValueError, match=r"near x = -?(39|40).*preactivations as large as"):
            sc.simulate(x, [50], sigma, normalize=False, **scales)
        with pytest.raises(ValueError, match=r"near x = -?(39|40)"):
            sc.limit_spectrum("ck", inputs, [1], sigma, normalize=False, **scales)
    ours, relu = (sc.simulate(x, [50], each, normalize=False).matrix("ntk") for each in (sigma, "relu"))
    np.testing.assert_array_equal(ours, relu)


def step_in_place(x):
    x[x <= 0] = 0
    x[x > 0] = 1
    return x


SCRATCH = np.empty(2**20)


def in_scratch(function):
    return lambda x: np.positive(function(x), out=SCRATCH[: len(x)])


@pytest.mark.parametrize(
    ("name", "f", "derivative"),
    [
        ("relu", lambda x: np.maximum(x, 0), step_in_place),
        ("relu", lambda x: np.maximum(x, 0, out=x), lambda x: step_in_place(x)[:]),
        ("identity", lambda x: x, lambda x: 1),
        ("sin", in_scratch(np.sin), in_scratch(np.cos)),
    ],
    ids=["derivative in place", "both in place", "its own argument", "one buffer for both"],
)
def test_functions_may_overwrite_or_return_their_argument(name, f, derivative):
    sigma, x = sc.Activation(f, derivative), np.random.default_rng(0).normal(size=(20, 9)) / 3
    ours, built_in = (sc.simulate(x, [30, 200, 10], each) for each in (sigma, name))
    for kernel in ours.kernels:
        np.testing.assert_array_equal(ours.matrix(kernel), built_in.matrix(kernel))
    before = x.copy()
    np.testing.assert_array_equal(sigma.values_and_slopes(x), sc.Activation.named(name).values_and_slopes(before))
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("slope", [np.float32(0.2), np.float32(0.01), np.float16(0.5), np.int64(2)])
def test_numpy_scalars_are_parameters(slope):
    sigma = sc.Activation.named("leaky_relu", slope=slope)
    assert sigma is sc.Activation.named("leaky_relu", slope=float(slope))
    assert sigma.function(-1.0) == -float(slope)


@pytest.mark.parametrize("slope", [True, np.True_, np.float32("nan"), "0.2", None, 1j])
def test_other_parameters_are_refused(slope):
    with pytest.raises(ValueError, match="slope of leaky_relu must be a finite number"):
        sc.Activation.named("leaky_relu", slope=slope)


def test_unknown_names_list_the_choices():
    with pytest.raises(ValueError, match=r"'rleu'.*relu"):
        sc.Activation.named("rleu")
    with pytest.raises(ValueError, match=r"'slop'.*slope"):
        sc.Activation.named("leaky_relu", slop=0.1)
