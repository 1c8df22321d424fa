"""Very wide layers on a heavy-tailed input, whose law has an interval for each of many eigenvalues."""

import numpy as np
import pytest

import spectral_core as sc
from spectral_core.limit.pieces import Kind, Pieces


def points_in_gaps(t, gamma):
    """By Silverstein and Choi: s between two of the t gives a gap of MP(γ) ⊠ t where γ·E t²/(t - s)² < 1."""
    low, high = t[:-1, None], t[1:, None]
    for _ in range(20):  # That is convex in s, so its slope brackets its least value.
        s = (low + high) / 2
        ratio = t / (t - s)
        falling = np.sum(ratio * ratio / (t - s), axis=1, keepdims=True) < 0
        low, high = np.where(falling, s, low), np.where(falling, high, s)
    return (s[:, 0] * (1 - gamma * ratio.mean(axis=1)))[gamma * np.mean(ratio**2, axis=1) < 1]


@pytest.mark.parametrize(
    ("count", "gamma"), [(150, 1e-4), (150, 1e-2), pytest.param(1500, 1e-4, marks=pytest.mark.slow)]
)
def test_the_support_has_every_gap_and_no_other(count, gamma):
    zipf, b2 = 1 / np.arange(count, 0, -1.0), sc.Activation.named("tanh").b ** 2
    zipf /= zipf.mean()
    support = np.array(sc.limit_spectrum("ck", sc.Empirical(zipf), [gamma], "tanh").support)
    gaps = points_in_gaps(1 - b2 + b2 * zipf, gamma)
    assert len(support) == len(gaps) + 1
    assert ((support[:-1, 1] < gaps) & (gaps < support[1:, 0])).all()


@pytest.mark.parametrize(("gap", "mass", "count"), [(1e-13, 1e-14, 1), (1e-13, 1e-3, 2), (1e-3, 1e-14, 2)])
def test_only_a_speck_beside_an_edge_is_joined_to_it(gap, mass, count):
    columns = [1, 2 + gap], [2, 2 + 2 * gap], [0, 1 - mass], [1 - mass, 1], [1, 1], [1, 1], [0, 0]
    assert len(Pieces(*np.array(columns), np.full(2, Kind.BULK), 0).intervals()) == count
