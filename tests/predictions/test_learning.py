"""Test and training errors, against closed forms, explicit fits and held-out samples."""

import numpy as np
import pytest
from scipy import linalg, optimize

import spectral_core as sc
from spectral_core.predictions.learning.curves import best_ridge, best_time
from spectral_core.predictions.learning.labels import label_transform
from spectral_core.predictions.learning.measured import MeasuredLearner
from spectral_core.predictions.learning.predicted import PredictedLearner

TEACHER = sc.Teacher("tanh", noise=0.1)
HE = {"normalize": False, "weight_scale": 2**0.5}


def linear_law(gamma0):
    return sc.limit_spectrum("ck", sc.MarchenkoPastur(gamma0), [1], "identity", layer=0)


def gaussian(rng, n, d0):
    return rng.normal(size=(n, d0)) / d0**0.5


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        (("ck", 3, [1], "tanh"), [0.525, 0.303, 0.402, 1.075, 1.179]),
        (("ck", 2, [0.5] * 3, "relu"), [0.902, 0.971, 1.370, 1.413, 1.413]),
        (("ck", 4, [2] * 2, "tanh"), [0.609, 0.468, 0.608, 0.671, 0.671]),
        (("ntk", 1, [0.5] * 2, "tanh"), [0.684, 0.572, 0.570, 0.570, 0.570]),
        (("ntk", 3, [1] * 2, "relu"), [0.508, 0.453, 0.453, 0.453, 0.453]),
    ],
)
def test_reference_values_from_another_quadrature(network, expected):
    kernel, gamma0, *rest = network
    law = sc.limit_spectrum(kernel, sc.MarchenkoPastur(gamma0), *rest)
    assert sc.predict_test_error(law, None, TEACHER, 0.001, [0.3, 3, 30, 1000, np.inf]).round(3).tolist() == [expected]


@pytest.mark.parametrize("gamma0", [0.2, 0.99, 1, 1.01, 5])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_linear_ridge_regression_has_its_closed_form(gamma0, noise):
    """The effective ridge e solves e - κφ = φe / (1 + e), with φ = d₀ / n."""
    ridges, phi = np.array([1e-4, 0.01, 1, 1e6]), 1 / gamma0
    b = ridges * phi + phi - 1
    root = np.sqrt(b * b + 4 * ridges * phi)
    e = np.where(b > 0, (b + root) / 2, 2 * ridges * phi / (root - np.minimum(b, 0)))
    test = ((e / (1 + e)) ** 2 + noise) / (1 - phi / (1 + e) ** 2)
    law, teacher = linear_law(gamma0), sc.Teacher(noise=noise)
    assert sc.predict_test_error(law, None, teacher, ridges)[:, 0] == pytest.approx(test, rel=1e-9, abs=1e-14)
    training = sc.predict_training_error(law, None, teacher, ridges)[:, 0]
    assert training == pytest.approx(test * (ridges * phi / e) ** 2, rel=1e-9, abs=1e-14)


@pytest.mark.parametrize(
    ("gamma0", "noise", "test", "training"),
    [
        (4, 0.3, 0.4, 0.225),
        (0.25, 0.3, 0.75 + 0.4, 0),
        (1, 0.3, np.inf, 0),
        (4, 0, 0, 0),
        (1.0001, 1, 10_001, 1 / 10_001),
    ],
)
def test_the_fit_of_least_norm(gamma0, noise, test, training):
    """σ² / (1 - φ) for φ = d₀ / n below 1, and 1 - 1/φ + σ²φ / (φ - 1) above."""
    arguments = linear_law(gamma0), None, sc.Teacher(noise=noise), 0
    assert sc.predict_test_error(*arguments).item() == pytest.approx(test, rel=1e-9, abs=0)
    assert sc.predict_training_error(*arguments).item() == pytest.approx(training, rel=1e-9, abs=0)


def test_noiseless_labels_have_no_peak():
    # The error falls only as √κ here, so the limit is known to the documented 1e-6.
    assert sc.predict_test_error(linear_law(1), None, sc.Teacher(), 0).item() < 1e-6


@pytest.mark.parametrize(("psi1", "psi2", "ridge"), [(0.5, 3, 0.01), (3, 3, 1e-4), (10, 2, 0.3), (1.5, 0.4, 2)])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_random_features_have_the_error_of_mei_and_montanari(activation, psi1, psi2, ridge):
    """Mei and Montanari, "The generalization error of random features regression", arXiv:1908.05355.

    ψ₁ is the width over d₀ and ψ₂ is n over d₀. Their ridge is ours over ψ₂, and their ν's are i times these.
    """
    sigma = sc.Activation.named(activation)
    z2, xi = sigma.b**2 / (1 - sigma.b**2), np.sqrt(psi1 * ridge / (1 - sigma.b**2))

    def nus(chi):
        used = -chi * (1 + z2 / (1 - z2 * chi))
        return (psi1 - used) / xi, (psi2 - used) / xi

    lowest = optimize.brentq(lambda chi: min(nus(chi)), -100, 0, xtol=1e-15)
    c = optimize.brentq(lambda chi: chi + np.prod(nus(chi)), lowest, 0, xtol=1e-15)
    s, both = c * z2, psi1 * psi2
    e0 = c**2 * (1 - s) ** 3 - 2 * c * s**2 + 2 * c * s + (psi1 - 1) * (psi2 - 1) * s**3
    e0 += (psi1 + psi2 - 3 * both + 1) * s**2 + 3 * both * s - both
    e1 = psi2 * c * s**2 - psi2 * c * s + both * s - both
    e2 = -(c**2) * (1 - s) ** 3 + 2 * c * s**2 - 2 * c * s + (psi1 - 1) * s**3 - (psi1 + 1) * s**2
    linear = TEACHER.activation.b**2
    expected = linear * e1 / e0 + (1.1 - linear) * (e2 / e0 + 1)
    law = sc.limit_spectrum("ck", sc.MarchenkoPastur(psi2), [psi2 / psi1], activation)
    assert sc.predict_test_error(law, None, TEACHER, ridge).item() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("gamma", [0.5, 2])
def test_the_flows_training_error_is_an_integral_over_the_law(gamma):
    """For labels that are all noise, Y's measure is the law itself."""
    law = sc.limit_spectrum("ck", sc.MarchenkoPastur(1), [gamma], "tanh")
    for ridge, time in [(0, 0.5), (0, 300), (0.1, 4)]:
        expected = law.expect(lambda x, k=ridge, t=time: ((k + x * np.exp(-t * (x + k))) / (x + k)) ** 2 if x else 1)
        found = sc.predict_training_error(law, None, sc.Teacher("cos"), ridge, time).item()
        assert found == pytest.approx(expected, abs=1e-8)  # The quadrature's accuracy.


@pytest.mark.parametrize(("kernel", "gamma"), [("ck", 0.5), ("ck", 2), ("ntk", 1)])
def test_a_flow_begins_at_the_labels_variance_and_ends_at_the_ridge_fit(kernel, gamma):
    law = sc.limit_spectrum(kernel, sc.MarchenkoPastur(2), [gamma] * 2, "relu")
    for predict in sc.predict_test_error, sc.predict_training_error:
        errors = predict(law, None, TEACHER, [0, 1e-20, 0.01, 1e9], [0, 1e-25, 1e5, 1e9, 1e14, 1e25, np.inf])
        # The quotients of Y keep nine digits at worst.
        assert errors[:, :2] == pytest.approx(np.full((4, 2), 1.1), abs=1e-8)
        assert errors[:, 2:] == pytest.approx(np.repeat(errors[:, -1:], 5, axis=1), abs=1e-8)


def test_a_teachers_error_is_the_mean_over_its_labels():
    """Labels that are G₀'s root and the identity, side by side, have exactly a teacher's second moments."""
    x = gaussian(np.random.default_rng(0), 300, 100) * np.sqrt(np.linspace(0.2, 1.8, 100))
    x -= x.mean(axis=0)
    teacher, grid = sc.Teacher(), ([0, 0.1], [1, np.inf])
    law = sc.limit_spectrum("ntk", sc.Empirical(np.linalg.eigvalsh(x @ x.T)), [1], "relu")
    expected = sc.predict_test_error(law, x, x * 100**0.5, *grid)
    assert sc.predict_test_error(law, None, teacher, *grid) == pytest.approx(expected, rel=1e-8)
    inputs = sc.MarchenkoPastur(3, sc.Empirical(np.linspace(0.2, 1.8, 100)))
    limit = sc.predict_test_error(sc.limit_spectrum("ntk", inputs, [1], "relu"), None, teacher, *grid)
    assert limit == pytest.approx(expected, rel=0.02)  # Linear statistics of G₀ scatter by a few over n.


@pytest.mark.parametrize("features", [8, 40])
def test_measured_errors_are_those_of_the_explicit_flow(features):
    rng = np.random.default_rng(1)
    x, y = gaussian(rng, 35, features), rng.normal(size=(35, 3)) + 2
    train, centred = x[:20], y - y[:20].mean(axis=0)
    for ridge, time in [(0, 2), (0.3, 2), (0, np.inf), (0.3, np.inf)]:
        hessian = train.T @ train + ridge * np.eye(features)
        weights = np.linalg.pinv(hessian, 1e-10) @ train.T @ centred[:20]
        if time < np.inf:
            weights -= linalg.expm(-time * hessian) @ weights
        squares = (x @ weights - centred) ** 2
        assert sc.measure_test_error(x @ x.T, y[:20], y[20:], ridge, time) == pytest.approx(squares[20:].mean(), 1e-9)
        found = sc.measure_training_error(train @ train.T, y[:20], ridge, time)
        assert found == pytest.approx(squares[:20].mean(), abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "activation", "gamma", "settings"),
    [
        ("ck", "tanh", 2, {}),
        ("ck", "tanh", 0.5, {"skip": 0.5}),
        ("ntk", "tanh", 0.5, {}),
        ("ck", "relu", 0.25, HE),
        ("ntk", "relu", 0.5, HE | {"bias_scale": 0.3}),
    ],
)
def test_predictions_meet_held_out_samples(kernel, activation, gamma, settings):
    n, grid, measured = 300, ([0.02, 1], [1, 30, np.inf]), []
    for seed in range(10):
        x = gaussian(np.random.default_rng([1, seed]), 2 * n, n // 2)
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        y, run = TEACHER.labels(x, seed), sc.simulate(x, [int(n / gamma)] * 2, activation, seed, **settings)
        measured.append(sc.measure_test_error(run.matrix(kernel), y[:n], y[n:], *grid))
    law = sc.limit_spectrum(kernel, sc.MarchenkoPastur(2), [gamma] * 2, activation, **settings)
    error = np.abs(sc.predict_test_error(law, None, TEACHER, *grid) - np.mean(measured, axis=0))
    # Three standard errors, and 3% for what falls as 1/n.
    assert (error < 3 * np.std(measured, axis=0, ddof=1) / 10**0.5 + 0.03 * np.mean(measured, axis=0)).all()


def test_the_best_ridge_of_linear_regression_is_the_noise():
    """The Bayes estimate: v has variance 1 in each coordinate."""
    law = linear_law(1.5)
    learner = PredictedLearner(law, label_transform(law, None, sc.Teacher(noise=0.3)))
    ridge, least = best_ridge(learner)
    assert ridge == pytest.approx(0.3, rel=1e-3)  # The search's resolution.
    time, stopped = best_time(learner)
    assert least < stopped <= learner.errors(0, time * np.array([0.99, 1.01])).test.min()


@pytest.mark.parametrize(("teacher", "ridge", "time", "error"), [("identity", 0, np.inf, 0), ("cos", np.inf, 0, 1)])
def test_the_best_may_be_at_an_end(teacher, ridge, time, error):
    law = linear_law(3)
    learner = PredictedLearner(law, label_transform(law, None, sc.Teacher(teacher)))
    assert (best_ridge(learner), best_time(learner)) == (pytest.approx((ridge, error)), pytest.approx((time, error)))


def test_a_float32_kernels_null_space_is_not_fitted():
    x = gaussian(np.random.default_rng(2), 200, 20)
    y, kernel = TEACHER.labels(x), x @ x.T
    single, double = (
        MeasuredLearner(k, y[:100], y[100:]).settled_errors(0, np.inf) for k in (np.float32(kernel), kernel)
    )
    assert np.array(single) == pytest.approx(np.array(double), rel=1e-4)  # Float32, times the condition number.


X = gaussian(np.random.default_rng(3), 60, 30)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((None, TEACHER, -1), "ridges must be"),
        ((None, TEACHER, np.inf), "ridges must be finite"),
        ((None, TEACHER, 1, np.nan), "times must be"),
        ((None, TEACHER, 1, "3"), "times must be"),
        ((X, TEACHER, 1), "x=None with a Teacher"),
        ((None, X[:, 0], 1), "x=None with a Teacher"),
        ((X, X[:5, 0], 1), "5 labels for 60 samples"),
        ((X, ["cat"] * 60, 1), "finite number"),
        ((X, np.ones(60), 1), "all the same"),
        ((3 * X, X[:, 0], 1), "norm near 1"),
    ],
)
def test_bad_input_is_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        sc.predict_test_error(sc.limit_spectrum("ck", sc.MarchenkoPastur(2), [1], "tanh"), *arguments)


def test_what_cannot_be_resolved_is_refused():
    with pytest.raises(sc.PrecisionError, match="within a factor"):
        sc.predict_test_error(linear_law(2), None, TEACHER, 1e-40)
    with pytest.raises(ValueError, match="positive semidefinite"):
        sc.predict_test_error(sc.limit_spectrum([0, 1, -1], sc.MarchenkoPastur(2), [1], "tanh"), None, TEACHER, 1)
    with pytest.raises(ValueError, match="then 5 held-out"):
        sc.measure_test_error(X @ X.T, X[:50, 0], X[:5, 0], 1)
