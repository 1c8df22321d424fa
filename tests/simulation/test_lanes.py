import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from spectral_core import PrecisionError
from spectral_core.simulation import lanes, linalg, plan, simulate
from spectral_core.simulation.threads import blas_threads

# Narrow, explicit and wide layers, in every order.
MIXED = [70, 12, 90, 100, 30]
SAMPLES = np.random.default_rng(0).normal(size=(20, 10)) / np.sqrt(10)


@pytest.fixture
def lane_counts(monkeypatch):
    """Give even tiny networks lanes, and record how many each pass had."""
    counts = []
    monkeypatch.setattr(lanes, "_lanes_pay", lambda *_: True)
    monkeypatch.setattr(lanes, "row_blocks", lambda rows, count: counts.append(count) or plan.row_blocks(rows, count))
    return counts


@pytest.mark.parametrize("x", [SAMPLES, SAMPLES[[0, 1, 2] * 6]], ids=["regular", "singular"])
@pytest.mark.parametrize("activation", ["arctan", "gelu"])
@pytest.mark.parametrize(("threads", "keep_bytes"), [(2, 2**30), (3, 15_000)])
def test_lanes_change_only_round_off(x, activation, threads, keep_bytes, lane_counts, monkeypatch):
    options = {"outputs": 2, "normalize": False, "weight_scale": 1.3, "bias_scale": 0.4}
    with threadpool_limits(1):
        expected = simulate(x, MIXED, activation, 0, **options)
    lane_counts.clear()
    monkeypatch.setattr(plan, "BLOCK_ROWS", 16)
    monkeypatch.setattr(plan, "KEEP_BYTES", keep_bytes)
    with threadpool_limits(threads):
        first, again = (simulate(x, MIXED, activation, 0, **options) for _ in range(2))
    assert set(lane_counts) == {threads}
    for kernel in ("ck", "ntk"):
        exact = expected.matrix(kernel)
        # Projecting by a Gram matrix magnifies round-off by its condition number, here up to 1e5.
        np.testing.assert_allclose(first.matrix(kernel), exact, rtol=0, atol=1e-10 * np.abs(exact).max())
        np.testing.assert_array_equal(again.matrix(kernel), first.matrix(kernel))


@pytest.mark.parametrize(
    ("n", "width", "expected"), [(1000, 2000, 2), (500, 8000, 2), (20, 100, 1), (2000, 300, 1), (3000, 6000, 1)]
)
def test_lanes_open_unless_the_work_is_small_or_their_sums_are_large(n, width, expected):
    chosen = plan.make_plan(n, n // 3, [width] * 5, ["ntk"], 1, "float64", "auto")
    with threadpool_limits(2), lanes.open_lanes(chosen) as count:
        assert (count, blas_threads()) == (expected, 2 // expected)


@pytest.mark.filterwarnings("error")
def test_overflow_in_a_lane_is_named_and_blas_gets_its_threads_back(lane_counts):
    with threadpool_limits(2):
        with pytest.raises(PrecisionError, match="layer"):
            simulate(SAMPLES, [40] * 9, "relu", 0, normalize=False, weight_scale=1e30, dtype="float32")
        assert blas_threads() == 2
    assert set(lane_counts) == {2}


@pytest.mark.usefixtures("lane_counts")
def test_simulations_that_overlap_give_blas_its_threads_back():
    chosen = plan.make_plan(20, 10, [40], ["ck"], 1, "float64", "auto")
    with threadpool_limits(2):
        first, second = lanes.open_lanes(chosen), lanes.open_lanes(chosen)
        assert (first.__enter__(), second.__enter__()) == (2, 1)
        first.__exit__(None, None, None)
        second.__exit__(None, None, None)
        assert blas_threads() == 2


def test_an_error_in_another_lane_reaches_the_caller():
    def work(blocks):
        if threading.current_thread() is not caller:
            raise ZeroDivisionError
        return list(blocks)

    caller = threading.current_thread()
    with pytest.raises(ZeroDivisionError):
        lanes.in_lanes(work, 10, 2)


@pytest.mark.parametrize(
    ("threads", "widths", "options", "solved"),
    [
        (2, [300], {}, 2),
        (1, [300], {}, 1),
        (2, [300], {"kernels": ["ntk"]}, 1),
        (2, [300], {"outputs": 2}, 1),
        (2, [299], {}, 1),
    ],
)
def test_the_ck_and_ntk_are_solved_side_by_side_if_both_are_wanted_and_of_one_size(
    threads, widths, options, solved, monkeypatch
):
    solvers, solve = set(), linalg.eigenvalues
    monkeypatch.setattr(linalg, "eigenvalues", lambda upper: solvers.add(threading.get_ident()) or solve(upper))
    x = np.random.default_rng(0).normal(size=(300, 100)) / 10
    with threadpool_limits(threads):
        run = simulate(x, widths, "tanh", 0, **options)
        run.eigenvalues("ntk")
        assert (len(solvers), blas_threads()) == (solved, threads)
        for kernel in ("ck", "ntk"):
            expected = np.linalg.eigvalsh(run.matrix(kernel))
            # Both solvers are backward stable: their errors are under n·ε of the largest eigenvalue.
            np.testing.assert_allclose(run.eigenvalues(kernel), expected, rtol=0, atol=2e-13 * expected[-1])
