import numpy as np
import pytest

from spectral_workflows.store.codes import factorized


@pytest.mark.parametrize("copies", [1, 1000], ids=["few", "many"])
@pytest.mark.parametrize(
    "distinct", [np.array(["b", "", "é"], object), np.array([7, -1, 2**62]), np.array([0.5, np.nan, -1.0])], ids=str
)
def test_items_are_numbered_as_they_appear(distinct, copies):
    places = np.tile([0, 1, 0, 2, 1], copies)
    codes, values = factorized(distinct[places])
    np.testing.assert_array_equal(codes, places)
    np.testing.assert_array_equal(values, distinct, strict=True)
