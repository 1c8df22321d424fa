"""Figure 3 and appendix J.5. Adam's loss spikes now and then, so these test inequalities."""

import numpy as np
import pytest

from drawn import drawn
from spectral_workflows.figures import build_figures

pytestmark = pytest.mark.slow


def test_figure3(run_experiment):
    store = run_experiment("figure3", 0.25)
    before, after = (store.frame([f"epoch={epoch}"]).sort_values("layer") for epoch in (0, 300))
    assert list(before["layer"]) == list(after["layer"]) == [1, 2, 3]
    assert before["ks"].max() < 0.03  # twice the usual distance at n = 250
    # Two directions that are unrelated to the labels explain a share of 2/n on average, and 0.08 with odds of e^-10.
    assert before["pc_score"].max() < 0.08
    assert before["test_score"].iloc[0] < 0
    assert after["training_score"].iloc[0] > 0.8
    assert after["test_score"].iloc[0] > 0.25
    # At this size the labels' eigenvalue only just leaves the bulk, and not in every layer.
    assert after["pc_score"].max() > 0.4

    labels, fit = (store.array(after.index[-1], name) for name in ("labels", "pc_fit"))
    assert after["pc_score"].iloc[-1] == pytest.approx(np.corrcoef(labels, fit)[0, 1] ** 2)
    figures = {name: figure for name, _, figure in build_figures(store)}
    assert list(figures) == ["training", "training-layers", "training-course"]
    np.testing.assert_array_equal(figures["training"].axes[3].lines[1].get_xydata(), np.column_stack([labels, fit]))


def test_j5(run_experiment, install_cifar10):
    install_cifar10("cifar10-plane-car-jpeg.npz", "cifar10-first4000.npz")  # the second brings classes to leave out
    store = run_experiment("j5", 0.1)
    before, after = (store.frame(["layer=last", f"epoch={epoch}"]).sort_values("remove_pcs") for epoch in (0, 60))
    assert list(after["remove_pcs"]) == [0, 5]
    assert set(after["classes"]) == {2}
    assert before["ks"].max() < 0.02  # twice the usual distance
    # Chance is 0.5, give or take 0.016 on the 1000 training images and 0.011 on the 2000 test images.
    assert before["pc_score"].iloc[1] < 0.62
    assert after["pc_score"].min() > 0.95
    kept, removed = after["test_score"]
    assert kept > removed > 0.6  # the paper's order
    for row in after.itertuples():
        escaped = store.array(row.Index, "escaped_eigenvalues")
        assert row.outlier_count == escaped.size > 0
        assert escaped[-1] == store.eigenvalues(row.Index)[-1] > 2 * store.law(row.Index).support[-1][1]

    figure = next(build_figures(store, ["remove_pcs=5"])).figure
    np.testing.assert_array_equal(drawn(figure.axes[1], "outlier")[0].get_xdata(), escaped)


def test_training_settings_are_axes_and_epochs_can_be_recorded(run_experiment):
    rates = "grid.train.learning_rate=[0.001,0.1]"
    store = run_experiment("figure3", 0.05, rates, "grid.train.epochs=6", "grid.train.record=[1,3]")
    losses = store.cube(epoch="all").training_loss.sel(kernel="ck")
    assert list(losses.epoch) == [0, 1, 3, 6]
    slow, fast = (losses.sel(train_learning_rate=rate).values for rate in (0.001, 0.1))
    assert slow[0] == fast[0]
    assert np.all(np.diff(slow) < 0)
    assert fast[-1] < slow[-1]
