import numpy as np
import pytest

from spectral_core.simulation import blas

DTYPES = pytest.mark.parametrize("dtype", ["float64", "float32"])


def integers(rows, columns, dtype="float64"):
    """Small integers multiply and add without round-off, so results can be compared exactly."""
    return np.random.default_rng([rows, columns]).integers(-9, 10, (rows, columns)).astype(dtype)


@DTYPES
@pytest.mark.parametrize(("rows", "inner", "columns"), [(5, 3, 4), (1, 3, 4), (5, 1, 4), (5, 3, 1)])
def test_product_agrees_with_numpy(dtype, rows, inner, columns):
    a, b, c = integers(rows, inner, dtype), integers(inner, columns, dtype), integers(rows, columns, dtype)
    np.testing.assert_array_equal(blas.product(a, b), a @ b, strict=True)
    np.testing.assert_array_equal(blas.product(a.T, np.asfortranarray(b), transpose=True), a @ b)
    total, overwritten = c.copy(), np.full_like(c, np.nan)
    blas.product(a, b, scale=2, add_to=total)
    blas.product(a, b, out=overwritten)
    np.testing.assert_array_equal(total, c + 2 * a @ b)
    np.testing.assert_array_equal(overwritten, a @ b)


@DTYPES
def test_gram_agrees_with_numpy(dtype):
    a = integers(5, 3, dtype)
    np.testing.assert_array_equal(blas.gram(a, of_rows=True), np.triu(a @ a.T), strict=True)
    np.testing.assert_array_equal(blas.gram(a, scale=2, add_to=blas.gram(a)), np.triu(3 * a.T @ a), strict=True)


@DTYPES
def test_triangular_product_agrees_with_numpy(dtype):
    a, upper = integers(5, 3, dtype), np.triu(integers(3, 3, dtype))
    expected = a @ upper
    blas.multiply_by_triangle(a, upper)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize(
    ("b", "out", "message"),
    [
        (integers(2, 4), None, "shape"),
        (integers(3, 4), integers(4, 4), "shape"),
        (integers(3, 4, "float32"), None, "float64"),
        (integers(3, 4), integers(4, 5).T, "contiguous"),
    ],
)
def test_arrays_that_blas_would_misread_are_refused(b, out, message):
    with pytest.raises(ValueError, match=message):
        blas.product(integers(5, 3), b, out=out)
