"""released.pickle was written by release 0.1.0, with the values that it computed. Never remake it."""

import importlib
import pickle
from pathlib import Path

import numpy as np
import pytest

import spectral_core as sc

RELEASED = {
    "activations": "Activation",
    "ridge": "RidgeFigures measure_ridge",
    "limit.inputs": "Empirical MarchenkoPastur",
    "limit.distances": "ks_distance wasserstein_distance",
    "limit.outliers": "Outlier outliers sinking_layer",
    "limit.regression": "predict_ridge",
    "limit.law": "LimitLaw",
    "limit.spectrum": "limit_spectrum",
    "network": "",
    "quadrature": "",
}


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_path_gives_the_same_objects(path):
    module = importlib.import_module(f"spectral_core.{path}")
    assert eval(f"sc.{path}") is module
    for name in RELEASED[path].split():
        assert getattr(module, name) is getattr(sc, name)


def test_released_pickles_load():
    old = pickle.loads(Path(__file__).with_name("released.pickle").read_bytes())
    assert old["named"] is sc.Activation.named("leaky_relu", slope=0.2)
    rebuilt = sc.limit_spectrum("ntk", old["inputs"], [0.5, 2], [old["named"], old["own"]])
    # The documented accuracy.
    np.testing.assert_allclose(rebuilt.cdf(old["x"][0]), old["cdf"][0], rtol=0, atol=1e-10)
    for law, x, cdf in zip(old["laws"], old["x"], old["cdf"], strict=True):
        np.testing.assert_allclose(law.cdf(x), cdf, rtol=0, atol=1e-10)
