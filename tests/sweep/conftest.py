import sys
import uuid

import pytest

from spectral_workflows.config.compose import compose_config
from spectral_workflows.config.settings import read_settings
from spectral_workflows.grid.expand import expand_grid


@pytest.fixture
def settings_of(tmp_path, monkeypatch):
    """The settings of one cell, as changed by the overrides, read in a fresh working folder."""
    monkeypatch.chdir(tmp_path)
    cell = ["grid.activation=tanh", "grid.depth=2", "grid.n=24", "grid.seed=0"]
    return lambda *overrides, config_dir=None: read_settings(compose_config([*cell, *overrides], config_dir))


@pytest.fixture
def cells_of(settings_of):
    return lambda *overrides, **options: expand_grid(settings_of(*overrides, **options).grid)


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    """Writes, or rewrites, a user's module in the working folder, and returns its name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    name = f"own_{uuid.uuid4().hex}"

    def write(source):
        (tmp_path / f"{name}.py").write_text(f"import os\nimport numpy as np\nimport spectral_core as sc\n{source}\n")
        sys.modules.pop(name, None)
        return name

    yield write
    sys.modules.pop(name, None)
