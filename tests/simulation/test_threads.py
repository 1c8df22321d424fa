import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from spectral_core import PrecisionError
from spectral_core.model.settings import build_network
from spectral_core.simulation import forward, simulate, strategy
from spectral_core.simulation.threads import blas_threads, borrow_threads, sum_over_blocks

# Narrow, explicit and wide layers, in every order.
MIXED = [70, 12, 90, 100, 30]
SAMPLES = np.random.default_rng(0).normal(size=(20, 10)) / np.sqrt(10)


@pytest.fixture
def thread_counts(monkeypatch):
    """Give even tiny networks threads, and record how many each pass had."""
    counts, row_blocks = [], strategy.row_blocks
    monkeypatch.setattr(strategy.Strategy, "threads_pay", lambda *_: True)
    monkeypatch.setattr(forward, "row_blocks", lambda rows, count: counts.append(count) or row_blocks(rows, count))
    return counts


@pytest.mark.parametrize("x", [SAMPLES, SAMPLES[[0, 1, 2] * 6]], ids=["regular", "singular"])
@pytest.mark.parametrize(("threads", "keep_bytes"), [(1, 15_000), (2, 2**30), (3, 15_000)])
def test_blocks_threads_and_recomputation_change_only_round_off(x, threads, keep_bytes, thread_counts, monkeypatch):
    options = {"outputs": 2, "normalize": False, "weight_scale": 1.3, "bias_scale": 0.4}
    with threadpool_limits(1):
        expected = simulate(x, MIXED, "gelu", 0, **options)
    thread_counts.clear()
    monkeypatch.setattr(strategy, "BLOCK_ROWS", 16)
    monkeypatch.setattr(strategy, "KEEP_BYTES", keep_bytes)
    with threadpool_limits(threads):
        first, again = (simulate(x, MIXED, "gelu", 0, **options) for _ in range(2))
    assert set(thread_counts) == {threads}
    for kernel in ("ck", "ntk"):
        exact = expected.matrix(kernel)
        # Projecting by a Gram matrix magnifies round-off by its condition number, here up to 1e5.
        np.testing.assert_allclose(first.matrix(kernel), exact, rtol=0, atol=1e-10 * np.abs(exact).max())
        np.testing.assert_array_equal(again.matrix(kernel), first.matrix(kernel))


@pytest.mark.parametrize(
    ("n", "width", "expected"), [(1000, 2000, 2), (500, 8000, 2), (20, 100, 1), (2000, 300, 1), (3000, 6000, 1)]
)
def test_threads_are_borrowed_unless_the_work_is_small_or_their_sums_are_large(n, width, expected):
    chosen = strategy.choose_strategy(n, n // 3, build_network("tanh", widths=[width] * 5), ["ntk"], "float64", "auto")
    with threadpool_limits(2), borrow_threads(chosen.threads_pay) as count:
        assert (count, blas_threads()) == (expected, 2 // expected)


@pytest.mark.filterwarnings("error")
def test_overflow_in_a_thread_is_named_and_blas_gets_its_threads_back(thread_counts):
    with threadpool_limits(2):
        with pytest.raises(PrecisionError, match="layer"):
            simulate(SAMPLES, [40] * 9, "relu", 0, normalize=False, weight_scale=1e30, dtype="float32")
        assert blas_threads() == 2
    assert set(thread_counts) == {2}


def test_simulations_that_overlap_give_blas_its_threads_back():
    with threadpool_limits(2):
        first, second = borrow_threads(lambda _: True), borrow_threads(lambda _: True)
        assert (first.__enter__(), second.__enter__()) == (2, 1)
        first.__exit__(None, None, None)
        second.__exit__(None, None, None)
        assert blas_threads() == 2


def test_an_error_in_another_thread_reaches_the_caller():
    def terms(rows):
        if threading.current_thread() is not caller:
            raise ZeroDivisionError
        return []

    caller = threading.current_thread()
    with pytest.raises(ZeroDivisionError):
        sum_over_blocks(terms, strategy.row_blocks(10, 2), 2)
