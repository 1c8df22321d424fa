import numpy as np
from scipy import stats

from spectral_core.simulation import ziggurat
from spectral_core.simulation.gaussian import GaussianMatrix


def drawn(rows, columns, path=(1, 0), dtype=float, first=0):
    return GaussianMatrix(np.random.SeedSequence(0), path, columns, dtype).draw(slice(first, rows))


def test_the_top_strip_has_the_area_of_the_others():
    areas = ziggurat._EDGES[1:-1] * np.diff(ziggurat._HEIGHTS[1:])
    # Only the right start of the tail makes the last strip end at the peak. Round-off builds up over 1024 strips.
    np.testing.assert_allclose(areas, areas[0], rtol=1e-9)


def test_draws_are_normal_out_to_the_far_tail():
    draws = drawn(5000, 2000).ravel()
    tail = [3.5, 3.8, 4.04, 4.3, 4.6, np.inf]
    edges = np.concatenate([-np.array(tail[::-1]), np.linspace(-3.2, 3.2, 201), tail])
    expected = np.diff(stats.norm.cdf(edges)) * draws.size
    assert stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > 1e-3


def test_rows_are_independent_from_their_first_entry():
    draws = drawn(200_000, 3)
    neighbours = np.hstack([draws[:-2], draws[1:-1], draws[2:], drawn(199_998, 3, path=(2, 0))])
    correlations = np.corrcoef(np.hstack([neighbours, neighbours**2]).T) - np.eye(24)
    # x against x² has the largest standard error, √(5/N); allow 4.5 of those.
    assert np.abs(correlations).max() < 4.5 * np.sqrt(5 / len(draws))


def test_draws_do_not_depend_on_blocks_or_dtype():
    whole = drawn(30, 40)
    np.testing.assert_array_equal(drawn(30, 40, first=11), whole[11:])
    np.testing.assert_array_equal(drawn(30, 40, dtype="float32"), whole.astype("float32"))
