import subprocess
import sys

import pytest

from spectral_workflows.errors import UsageError
from spectral_workflows.training.settings import training_settings


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"epochs": 0}, "epochs must be an integer of at least 1"),
        ({"epochs": 2.5}, "epochs must be an integer of at least 1"),
        ({"batch_size": True}, "batch_size must be an integer of at least 1"),
        ({"learning_rate": "fast"}, "learning_rate must be a number above 0"),
        ({"learning_rate": float("nan")}, "learning_rate must be a number above 0"),
        ({"biases": "no"}, "biases must be true or false"),
        ({"loss": "hinge"}, "loss must be one of squared, cross_entropy"),
        ({"record": [1, -2]}, "record must be an integer of at least 0, not -2"),
        ({"loss": "cross_entropy", "target": "teacher"}, "target must be auto or classes"),
        ({"epoch": 3}, "epoch .did you mean grid.train.epochs"),
    ],
)
def test_a_bad_setting_is_named(given, named):
    with pytest.raises(UsageError, match=f"grid.train.{named}"):
        training_settings(given)


def test_the_first_and_last_epochs_are_always_recorded():
    assert training_settings({"epochs": 5, "record": [3, 1, 3, 9]}).recorded_epochs == (0, 1, 3, 5)
    assert training_settings({"epochs": 5, "record": 2}).recorded_epochs == (0, 2, 5)


def test_without_jax_the_extra_is_named():
    script = """
import sys
sys.modules["jax"] = None  # how Python marks a module that can't be imported
from spectral_workflows.training.settings import training_settings
training_settings({})
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "install the extra kernel-spectra[train]" in result.stderr.splitlines()[-1]
