"""Random networks, checked by the plain equations in extended precision.

KERNEL_SPECTRA_NETWORKS sets how many the slow test takes.
"""

import os

import numpy as np
import pytest

import spectral_core as sc
from law_tools import activation_with
from spectral_core.limit import equations, workspace
from spectral_core.limit.continuation import LANE_PROGRESS, solve_points
from spectral_core.limit.lanes import LANES


def random_law(rng):
    depth = rng.integers(1, 101) if rng.random() < 0.5 else rng.integers(1, 9)
    gammas = [10 ** rng.uniform(-2, 2, depth), np.full(depth, 10 ** rng.uniform(-2, 2))][rng.integers(2)]
    if rng.random() < 0.15:
        gammas = rng.choice([0.01, 0.5, 1, 2, 3, 100], depth)  # Ranks tie.
    b2 = rng.choice([0, 1, *rng.random(4), 10 ** rng.uniform(-6, -1), 1 - 10 ** rng.uniform(-6, -1)])
    if rng.random() < 0.5:
        inputs = sc.MarchenkoPastur(rng.choice([10 ** rng.uniform(-2, 2), 1], p=[0.9, 0.1]))
    else:
        count = int(10 ** rng.uniform(0, 2.7))
        values = np.append(rng.lognormal(0, rng.uniform(0.1, 2), count), np.zeros(rng.choice([0, count])))
        inputs = sc.Empirical(values / values.mean())
    mixed = rng.normal(size=depth + 2) * np.append(rng.random(depth + 1) > 0.3, 1)
    kernel = ["ck", "ntk", mixed][rng.integers(3)]
    return sc.limit_spectrum(kernel, inputs, gammas, activation_with(b2)).shifted()


def solved_states(chain, z):
    """The unknowns at each point, solved from scratch. A lone point goes to the last lane."""
    states = []
    for point in z.reshape(-1, 1):
        work = workspace.new_workspace(chain.depth)
        solve_points(*chain.arrays, 0, point, np.zeros(LANES, LANE_PROGRESS), work, np.zeros((1, 1), complex))
        x = work[:-2, workspace.X, :, -1] + work[:-2, workspace.STEP, :, -1]
        states.append(np.append(x[:, 0] + 1j * x[:, 1], 0))
    return np.array(states, np.clongdouble).T


def check_transform(law, rng):
    x = np.append(law.mean() + 2 * law.std() * rng.normal(size=12), abs(law.mean()) * 10 ** rng.uniform(-12, 1, 12))
    z = x + 1j * 10 ** rng.choice([-12, -12, -12, -9, -6, -3, 0.0], len(x))
    chain, m = law.chain, law.stieltjes(z)
    state = solved_states(chain, z / chain.unit)
    new, plain_m, _ = equations.sweep(chain, z / chain.unit, state)
    assert (m.imag > 0).all()
    assert (state.imag <= 1e-180).all()  # The half-plane check; the solver treats smaller parts as underflow.
    # A root of the wrong sheet has a residual of order 1 in Im. Round-off next to poles and edges stays below these.
    assert (np.abs(new - state) <= 1e-10 * np.abs(state) + 1e-180).all()
    assert (np.abs((new - state).imag) <= 1e-8 * np.abs(state.imag) + 1e-180).all()
    np.testing.assert_allclose(m * chain.unit, plain_m.astype(complex), rtol=1e-9)


def check_distribution(law, rng):
    spline, unit = law.piecewise.spline, law.chain.unit
    mean = unit * (spline.x[-1] - spline.integrate(*spline.x[[0, -1]]))
    assert mean == pytest.approx(law.mean(), abs=1e-7 * law.std())  # The spline is good to 1e-8 over several widths.
    q = rng.random(12)
    below, above = law.cdf([-1e-95 * unit, 1e-95 * unit])
    q = q[(q < below) | (q > above)]  # The rest is the atom at 0, or past the stated limit.
    x = law.ppf(q)
    # Narrow intervals are so steep that a few floats of x hold visible mass.
    assert (law.cdf(x + 1e-14 * np.abs(x)) >= q - 1e-11).all()
    assert (law.cdf(x - 1e-14 * np.abs(x)) <= q + 1e-11).all()


def failures(seeds):
    found = {}
    for seed in seeds:
        rng = np.random.default_rng(seed)
        law = random_law(rng)
        try:
            check_transform(law, rng)
            check_distribution(law, rng)
        except (AssertionError, ArithmeticError) as error:
            found[seed] = f"{error!r:.200}"
    return found


def test_a_few_random_networks():
    assert failures(range(60)) == {}


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_many_random_networks():
    assert failures(range(int(os.environ.get("KERNEL_SPECTRA_NETWORKS", "600")))) == {}
