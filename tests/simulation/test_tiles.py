"""Small integers multiply and add without round-off, so every comparison is exact. All of it runs on any processor."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from spectral_core.simulation import blas, tiles

DTYPES = pytest.mark.parametrize("dtype", ["float64", "float32"])
# Rows, terms and columns on both sides of each boundary: tile, unrolled loop, group of panels, block of terms or rows.
SHAPES = [(1, 1, 1), (7, 3, 23), (8, 4, 48), (9, 5, 49), (16, 512, 384), (21, 1027, 777), (2057, 9, 50)]


def integers(seed, rows, columns, dtype):
    return np.random.default_rng(seed).integers(-9, 10, (rows, columns)).astype(dtype)


@DTYPES
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(("rows", "terms", "columns"), SHAPES)
def test_products_agree_with_numpy_and_write_nowhere_else(dtype, transpose, rows, terms, columns):
    a, b = integers(0, rows, terms, dtype), integers(1, terms, columns, dtype)
    left = np.ascontiguousarray(a.T) if transpose else a
    fenced = np.full((rows + 16, columns), 0.5, dtype)
    out = fenced[8:-8]
    out[:] = np.nan
    tiles.multiply(left, b, out, transpose=transpose, scale=2, add=False, upper=False)
    np.testing.assert_array_equal(out, 2 * a @ b)
    tiles.multiply(left, b, out, transpose=transpose, scale=-3, add=True, upper=False)
    np.testing.assert_array_equal(out, -a @ b)
    assert (fenced[:8] == 0.5).all()
    assert (fenced[-8:] == 0.5).all()


@pytest.mark.parametrize(("terms", "order"), [(1, 1), (5, 47), (3, 96), (515, 401), (6, 2110)])
def test_an_upper_triangle_leaves_the_lower_one_alone(terms, order):
    a, before = integers(0, terms, order, "float32"), integers(1, order, order, "float32")
    out = before.copy()
    tiles.multiply(a, a, out, transpose=True, scale=1, add=False, upper=True)
    tiles.multiply(a, a, out, transpose=True, scale=2, add=True, upper=True)
    np.testing.assert_array_equal(out, np.triu(3 * a.T @ a) + np.tril(before, -1))


def test_an_infinity_reaches_its_own_row_and_column_only():
    a, b = np.ones((11, 6), "float32"), np.ones((6, 50), "float32")
    a[0, 5] = b[2, 49] = np.inf
    out = np.empty((11, 50), "float32")
    tiles.multiply(a, b, out, transpose=False, scale=1, add=False, upper=False)
    np.testing.assert_array_equal(out, (a[:, :, None] * b).sum(axis=1))


@pytest.mark.parametrize(("avx512", "threads", "tiled"), [(True, 1, 3), (True, 2, 0), (False, 1, 0)])
def test_large_products_are_tiled_on_one_thread_with_avx512(avx512, threads, tiled, monkeypatch):
    calls, multiply = [], tiles.multiply
    monkeypatch.setattr(tiles, "has_avx512", lambda: avx512)
    monkeypatch.setattr(tiles, "multiply", lambda *arrays, **options: calls.append(multiply(*arrays, **options)))
    a, b = integers(0, 700, 650, "float32"), integers(1, 700, 650, "float32")
    with threadpool_limits(threads):
        np.testing.assert_array_equal(blas.product(a, b.T), a @ b.T)
        np.testing.assert_array_equal(blas.product(a, b, transpose=True, scale=2), 2 * a.T @ b)
        np.testing.assert_array_equal(blas.gram(a), np.triu(a.T @ a))
        np.testing.assert_array_equal(blas.gram(a[:300]), np.triu(a[:300].T @ a[:300]))
    assert len(calls) == tiled
