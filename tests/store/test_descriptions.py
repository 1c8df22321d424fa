"""Every variable in a store says what it holds, to plain xarray too."""

import shutil
import tarfile
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from spectral_workflows import open_store
from spectral_workflows.inputs.distributions import DISTRIBUTIONS
from spectral_workflows.store.columns import Column
from spectral_workflows.training.settings import TrainingSettings
from store.rows import row, write

HERE = Path(__file__).parent
MINE = '''
def top(eigenvalues, k=1):
    """The k-th largest
    eigenvalue.

    More."""
    return {"top": eigenvalues[-k], "root": eigenvalues[-k] ** 0.5}


def bare(eigenvalues):
    return eigenvalues[:2]
'''


def undescribed(data):
    return [name for name, variable in data.variables.items() if not variable.attrs.get("long_name")]


def test_settings_and_the_lengths_of_arrays(folder):
    settings = {f"train_{each.name}": 1 for each in fields(TrainingSettings)}
    settings |= {f"input_{each.name}": 1 for kind in DISTRIBUTIONS.values() for each in fields(kind)}
    write(folder, [row({"eigenvalues": np.ones(2)}, activation_k=2, input_sheet="a", **settings)])
    store = open_store(folder)
    assert undescribed(xr.open_zarr(folder, chunks=None)) == undescribed(store.table) == undescribed(store.cube()) == []
    assert store.description_of("activation_k") == "the activation's parameter k"
    assert store.description_of("eigenvalues_index") == "place in a row's eigenvalues, from 0"


@pytest.mark.slow
def test_an_old_store_has_them_at_once_and_keeps_them_after_a_write(tmp_path):
    with tarfile.open(HERE / "version1_measures.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copytree(HERE / "version1.zarr", tmp_path / "plain.zarr")
    for name, own in {"out.zarr": ["mine"], "plain.zarr": []}.items():  # A user added `mine` with xarray.
        store = open_store(tmp_path / name)
        assert [each for each in store.described if not store.description_of(each)] == own
        write(tmp_path / name, [])
        assert undescribed(xr.open_zarr(tmp_path / name, chunks=None)) == own


@pytest.mark.parametrize("identity", ["mine.f", "mine.f(k=3)", "mine.f(k,text='a: (b)')"])
def test_a_description_still_names_its_measure(identity):
    assert Column(0.0, f"{identity}: Tr K (scaled): a ratio").identity == Column(0.0, identity).identity == identity


@pytest.mark.slow
def test_a_real_sweep_with_users_measures(sweep):
    Path("described.py").write_text(MINE)
    measures = "measures=[test_error,localisation,described:bare,{function:described:top,k:[1,2]}]"
    sweep(measures, "grid.input=mixture", "grid.teacher=tanh", "ridges=[1]", "extras=[inner_products]")
    store = open_store("out.zarr")
    assert undescribed(xr.open_zarr("out.zarr", chunks=None)) == undescribed(store.cube()) == []
    assert [store.description_of(name) for name in ("top", "top_root", "top_k", "bare")] == [
        "described.top(k): The k-th largest eigenvalue.",
        "described.top(k): The k-th largest eigenvalue. (its root)",
        "described.top(k): the values of its setting k",
        "described.bare: what this function returns",
    ]
    ours = [each.description for each in store.described.values() if each.measure in ("test_error", "best_fit")]
    assert not [text for text in ours if "this function" in text]
