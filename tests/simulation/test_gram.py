import numpy as np
import pytest

from spectral_core.gram import Gram


def samples(n, d):
    return np.random.default_rng(0).normal(size=(n, d)) / np.sqrt(d)


def without_pcs(x, count):
    pcs = np.linalg.svd(x)[2][:count]
    return x - x @ pcs.T @ pcs


def assert_close(actual, expected):
    """Eigensolvers are backward stable: errors stay under n·ε of the largest entry."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-13 * np.abs(expected).max())


@pytest.mark.parametrize("whole", [False, True], ids=["samples", "matrix"])
@pytest.mark.parametrize(
    ("x", "rank"),
    [
        (samples(30, 50), 30),
        (samples(50, 30), 30),
        (samples(50, 30) * np.geomspace(1, 1e-5, 30), 30),
        (without_pcs(samples(50, 30), 1), 29),
        (without_pcs(samples(30, 50), 2), 28),
        (samples(30, 50)[[0, *range(29)]], 29),
        (np.eye(9, 4), 4),
    ],
    ids=["wide", "tall", "graded", "tall less a PC", "wide less two PCs", "repeated sample", "ties"],
)
def test_the_spectrum_is_that_of_the_singular_values(x, rank, whole):
    n, matrix = len(x), x @ x.T
    gram = Gram.of_matrix(matrix) if whole else Gram.of_samples(x)
    descending = np.pad(np.linalg.svdvals(x)[:rank] ** 2, (0, n - rank))
    assert_close(gram.matrix(), matrix)
    assert_close(gram.eigenvalues(), descending[::-1])
    assert np.count_nonzero(gram.eigenvalues()) == np.count_nonzero(gram.eigenpairs()[0]) == rank
    pairs = [(gram.top_eigenpairs(count), descending[:count]) for count in (3, min(n, rank + 1))]
    for (values, vectors), expected in [*pairs, (gram.eigenpairs(), descending[::-1])]:
        assert_close(values, expected)
        assert_close(matrix @ vectors, vectors * values)
        assert_close(vectors.T @ vectors, np.eye(len(values)))


def test_an_indefinite_matrix_keeps_its_negative_eigenvalues():
    assert Gram.of_matrix(np.diag([2, -1, 0])).eigenvalues().tolist() == [-1, 0, 2]


@pytest.mark.parametrize("features", [40, 310])
def test_orthonormality(features):
    x = np.abs(samples(300, features))
    gram = x @ x.T
    pairs, errors = gram[np.triu_indices(300, 1)], gram.diagonal() - 1
    assert vars(Gram.of_samples(x).orthonormality()) == pytest.approx(
        {
            "norm_error": np.abs(errors).max(),
            "max_inner_product": np.abs(pairs).max(),
            "operator_norm": np.linalg.norm(x, 2),
            "total_norm_error": np.linalg.norm(errors),
            "inner_product_mean": pairs.mean(),
            "inner_product_std": pairs.std(),
        },
        rel=1e-10,  # round-off in sums of 45,000 terms
    )


def test_bad_shapes_are_named():
    with pytest.raises(ValueError, match="n samples by d features"):
        Gram.of_samples([1, 2])
    with pytest.raises(ValueError, match="square"):
        Gram.of_matrix(np.ones((2, 3)))
    with pytest.raises(ValueError, match="count must be an integer from 0 to 2"):
        Gram.of_matrix(np.eye(2)).top_eigenpairs(3)
