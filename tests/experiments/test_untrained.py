"""Figures 1 and 2, and appendices J.1 to J.4."""

import numpy as np
import pytest
from scipy import integrate, stats

from drawn import drawn, only_plot

pytestmark = pytest.mark.slow

LOSSLESS = "cifar10-first4000.npz"


def last(store, kernel, *filters):
    (row,) = store.frame([f"kernel={kernel}", "layer=last", *filters]).itertuples()
    return row


def test_figure1(run_experiment):
    store = run_experiment("figure1", 0.1)
    ck, ntk, surrogate = (last(store, kernel) for kernel in ("ck", "ntk", "surrogate"))
    assert (ck.n, ck.d0, ck.actual_widths) == (300, 100, "600,600,600,600,600")
    # Each bound is about twice the mean over seeds at this n.
    assert ck.ks < 0.035
    assert ck.w1 < 0.06
    assert surrogate.w1 < 0.03
    assert ntk.w1 < 0.12
    # The NTK's mean eigenvalue is 1 + a + ... + a^L.
    slope, square = (
        integrate.quad(lambda x, f=f: f(x) ** 2 * stats.norm.pdf(x), -12, 12)[0]
        for f in (lambda x: 1 / (1 + x * x), np.arctan)
    )
    mean = np.sum((slope / square) ** np.arange(6))
    # The surrogate's follows the samples' mean square norm (sd under 1%), and the NTK's that of w (sd √(2/600) = 6%).
    assert store.eigenvalues(surrogate.Index).mean() == pytest.approx(mean, rel=0.02)
    assert store.eigenvalues(ntk.Index).mean() == pytest.approx(mean, rel=0.15)

    axes = only_plot(store, "spectra").figure.axes
    titles = [panel.get_title().split("\n")[0].split(":")[0] for panel in axes]
    assert titles == ["input Gram matrix", "CK", "NTK (finite law", "NTK surrogate"]
    assert [text.get_text() for text in axes[0].texts] == ["mass 0.667 at 0"]


def test_figure2_and_j2(run_experiment, install_cifar10):
    install_cifar10(LOSSLESS)
    removed, kept = run_experiment("figure2", 0.1), run_experiment("j2", 0.1)
    assert (last(removed, "ck").n, last(removed, "ck").d0) == (500, 3072)
    # The CK follows its limit either way; each bound is about twice the mean over seeds.
    assert last(removed, "ck").ks < 0.02
    assert last(kept, "ck").ks < 0.07
    assert last(removed, "ntk").w1 < 0.08
    # The paper: the NTK is further from its limit when the leading PCs are kept.
    assert last(kept, "ntk").ks > last(removed, "ntk").ks
    assert all(drawn(panel, "limit density") for panel in only_plot(removed, "spectra").figure.axes[1:])


def test_j1(run_experiment, install_cifar10):
    images = install_cifar10(LOSSLESS)["x"][:500].reshape(500, -1)
    store = run_experiment("j1", 0.1)
    rows = store.frame(["layer=0"]).set_index(["input", "remove_pcs"])
    assert set(rows.index) == {("cifar10", 0), ("cifar10", 10), ("gaussian", 0)}
    ends = rows[["inner_product_low", "inner_product_high"]].apply(list, axis=1)
    # Inner products of centred unit vectors are correlations. These are other images, and 500 give the ends to 0.02.
    left, values, right = np.linalg.svd(stats.zscore(images.astype(float), axis=1), full_matrices=False)
    for pcs in (0, 10):
        correlations = np.corrcoef(left[:, pcs:] * values[pcs:] @ right[pcs:])[np.triu_indices(500, 1)]
        assert ends["cifar10", pcs] == pytest.approx(np.quantile(correlations, [0.005, 0.995]), abs=0.05)
    # Nearly N(0, 1/d0); 125,000 pairs give these quantiles to 1%.
    assert ends["gaussian", 0] == pytest.approx(stats.norm.ppf([0.005, 0.995]) / np.sqrt(307), rel=0.03)
    assert len(only_plot(store, "inner-products").figure.axes) == 3


def test_j3(run_experiment, install_cifar10):
    data = install_cifar10(LOSSLESS)
    store = run_experiment("j3", 0.1)
    (row,) = store.frame(["layer=0"]).index
    originals, prepared = (store.array(row, f"images_{part}").reshape(10, -1) for part in ("original", "prepared"))
    pixels = data["x"].reshape(4000, -1)
    assert [data["y"][(pixels == image).all(axis=1)][0] for image in originals] == list(range(10))
    np.testing.assert_allclose(prepared.mean(axis=1), 0, atol=1e-12)  # round-off
    np.testing.assert_allclose(np.linalg.norm(prepared, axis=1), 1)
    # Each is its own original less a projection, so it is nearer to that than to any other, and yet not the same.
    correlations = np.corrcoef(prepared, originals)[:10, 10:]
    assert list(correlations.argmax(axis=1)) == list(range(10))
    assert correlations.max() < 0.99

    shown = only_plot(store, "images").figure.axes[0].images[0].get_array()
    first = originals[0].reshape(32, 32, 3)
    np.testing.assert_allclose(shown, (first - first.min()) / np.ptp(first))


def test_j4(run_experiment, install_cifar10):
    install_cifar10(LOSSLESS)
    store = run_experiment("j4", 0.1)
    rows = store.frame(["layer>0"]).sort_values("layer")
    assert rows.groupby("input")["n"].agg(list).to_dict() == {"cifar10": [500] * 5, "gaussian": [300] * 5}
    # About twice the mean over seeds at the last layer.
    assert rows["ks"].max() < 0.07
    assert rows.query("input == 'gaussian'")["ks"].max() < 0.035
    # The paper: on Gaussian data the two bulks merge, and the support extends, from layer to layer.
    supports = [store.law(row).support for row in rows.index[rows["input"] == "gaussian"]]
    assert (len(supports[0]), len(supports[-1])) == (2, 1)
    assert np.all(np.diff([support[-1][1] for support in supports]) > 0)
    assert len(only_plot(store, "layers").figure.axes) == 10
