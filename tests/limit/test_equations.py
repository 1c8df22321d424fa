"""The compiled solver against the plain equations."""

import numpy as np
import pytest

import spectral_core as sc
from spectral_core.limit import equations, solver

MP = sc.MarchenkoPastur
LAWS = {
    "ntk": lambda: sc.limit_spectrum("ntk", MP(3), [0.5, 2, 1], ["tanh", "relu", "abs"]),
    "mixed-signs": lambda: sc.limit_spectrum([0, -1, 0, 2], sc.Empirical(np.linspace(0, 2, 300)), [0.5, 3], "gelu"),
    "covariance": lambda: sc.limit_spectrum("ck", MP(0.5, sc.Empirical([0, 0.5, 2.5])), [0.3], "tanh"),
    "residual": lambda: sc.limit_spectrum(
        "ntk", MP(3), [0.5, 0.5, 0.5, 1, 2, 2], "tanh", skip=[0, 0.3, 0.8, 0, 0, 0.5]
    ),
    "residual-mixed": lambda: sc.limit_spectrum(
        [0, 1, 0, -1, 0, 2], sc.Empirical([0, 1, 2]), [2] * 4, ["relu", "identity", "abs", "gelu"], skip=0.6
    ),
    "uncentred": lambda: sc.limit_spectrum("ck", MP(2), [0.5, 0.5], "tanh", normalize=False, bias_scale=0.5),
}


@pytest.mark.parametrize("name", LAWS)
def test_the_damped_iteration_finds_the_solvers_solution(name):
    chain, z = LAWS[name]().chain, np.linspace(-2, 4, 7) + 0.3j
    state, m, potential = equations.iterate(chain, z)
    fast, level = solver.solve(chain, z, real_potential=True), chain.input_level
    plain = [m, potential, state[0] - z, chain.coefficients[level] + state[level + 1]]
    # The iteration stops at a step of 1e-14, and contracts by at least 1% a sweep.
    np.testing.assert_allclose([fast.m, fast.potential, fast.u, fast.alpha], plain, rtol=1e-11)


@pytest.mark.parametrize("name", LAWS)
def test_the_potentials_slope_is_minus_m(name):
    _, m, potential = equations.iterate(LAWS[name]().chain, 0.7 + 0.5j + np.array([-1e-5, 0, 1e-5]))
    assert (potential[2] - potential[0]) / 2e-5 == pytest.approx(-m[1], rel=1e-7)  # A central difference.


def test_the_half_planes_tell_the_two_roots_of_marchenko_pastur_apart():
    chain, z = sc.limit_spectrum("ck", sc.Empirical([1]), [0.5], "abs").chain, np.full(2, 0.6 + 0.01j)
    # With b = 0, p = α / (1 + γαm) and m = 1 / (p - z) are a quadratic in p.
    alpha = chain.coefficients[1]
    p = np.roots([1, -(z[0] + alpha / 2), alpha * z[0]])
    state = np.outer(np.eye(5)[0], p)
    new, m, _ = equations.sweep(chain, z, state)
    np.testing.assert_allclose(new, state, rtol=1e-13)  # Round-off.
    assert equations.in_half_planes(state, m).tolist() == np.isclose(m, solver.stieltjes(chain, z)).tolist()
    assert equations.in_half_planes(state, m).sum() == 1
