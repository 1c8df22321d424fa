"""version1.zarr was written by release 0.1.0, and every later release must read and extend it. Never remake it.

Its three sweeps, which `kernel-spectra status` lists, hold five cells. The first cell was solved, then simulated.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import spectral_core
from spectral_workflows import open_store

FIXTURE = Path(__file__).with_name("version1.zarr")
GRID = ["grid.n=48", "grid.activation=tanh,relu", "grid.seed=0,1"]
UNEVEN = ["grid.n=48", "grid.width=[[60,400]]"]

same_numerics = pytest.mark.skipif(spectral_core.NUMERICS_VERSION != 1, reason="the fixture has other numerics")


def test_plain_xarray_and_our_reader_agree():
    data, store = xr.open_zarr(FIXTURE, chunks=None), open_store(FIXTURE)
    assert data.attrs["format_version"] == 1
    assert (data.sizes["spectrum"], len(store.runs)) == (30, 3)
    assert store.table.spectrum.values.tolist() == list(range(5, 30))
    for name in store.columns:
        np.testing.assert_array_equal(store.table[name], data[name][5:])
    np.testing.assert_array_equal(np.concatenate([store.eigenvalues(row) for row in range(30)]), data.eigenvalues)


def test_its_input_law_is_marchenko_pastur():
    store = open_store(FIXTURE)
    point = store.cube("gamma=0.5", layer=0).sel(kernel="ck", activation="relu", seed=1)
    law = store.law(point)
    # Closed forms at gamma0 = 3, to the accuracy that the solver promises for edges.
    np.testing.assert_allclose(law.support, [[(3**0.5 - 1) ** 2, (3**0.5 + 1) ** 2]], rtol=1e-10)
    np.testing.assert_allclose(law.atoms, [[0, 2 / 3]], atol=1e-10)
    assert np.count_nonzero(store.eigenvalues(point) > 1e-8) == point.d0 == 16


def test_status_query_and_merge(command, tmp_path):
    assert "5 done, 0 failed, 0 still to do" in command("status", FIXTURE).out
    assert len(command("query", FIXTURE, "widths=[[60,400]]").out.splitlines()) == 1 + 5
    assert "25 rows added" in command("merge", FIXTURE, "--out", tmp_path / "merged").out


@same_numerics
def test_a_larger_grid_reuses_its_cells(sweep):
    shutil.copytree(FIXTURE, "out.zarr")
    assert sweep(*UNEVEN).reused == 1
    larger = sweep(*GRID, "grid.seed=0,1,2")
    assert (larger.reused, larger.computed) == (4, 2)
    assert xr.open_zarr("out.zarr", chunks=None).sizes["spectrum"] == 40


@same_numerics
def test_the_same_numerics_give_the_same_results(sweep):
    """If this fails, users' stores would mix old results with new: raise NUMERICS_VERSION."""
    sweep(*GRID)
    sweep(*UNEVEN)
    stores = open_store(FIXTURE), open_store("out.zarr")
    names = ["key", "cell", "kernel", "layer", "w1"]
    old, new = (store.frame(columns=names).sort_values(names[:4]) for store in stores)
    # Another BLAS rounds differently, and w1 is an integral that may be taken at other points.
    pd.testing.assert_frame_equal(old.reset_index(drop=True), new.reset_index(drop=True), rtol=1e-4)
    for old_row, new_row in zip(old.index, new.index, strict=True):
        np.testing.assert_allclose(stores[0].eigenvalues(old_row), stores[1].eigenvalues(new_row), rtol=0, atol=1e-10)
