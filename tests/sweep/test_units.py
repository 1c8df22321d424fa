import dask.utils
import numpy as np

from spectral_workflows.driver.units import format_bytes, format_time


def test_sizes_and_times_read_as_dasks_do():
    for count in [0, *np.geomspace(1, 1e17, 200).astype(int).tolist()]:
        assert format_bytes(count) == dask.utils.format_bytes(count)
    for seconds in np.geomspace(2e-3, 1e8, 200).tolist():
        assert format_time(seconds) == dask.utils.format_time(seconds)
