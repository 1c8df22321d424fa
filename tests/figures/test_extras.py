import numpy as np
import pytest

from spectral_workflows.measures.samples import inner_products


def test_inner_products_in_blocks_equal_those_of_the_whole_matrix():
    x = np.random.default_rng(0).standard_normal((700, 30))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    values = (x @ x.T)[np.triu_indices(700, 1)]
    columns = arrays = inner_products(x)
    np.testing.assert_array_equal(
        arrays["inner_product_counts"], np.histogram(values, arrays["inner_product_edges"])[0]
    )
    assert arrays["inner_product_counts"].sum() == values.size
    expected = np.quantile(values, [0.005, 0.995], method="inverted_cdf")
    assert [columns["inner_product_low"], columns["inner_product_high"]] == pytest.approx(expected, abs=2e-5)  # a bin
