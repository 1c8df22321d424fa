"""The config and the cells of a run, from what the store has recorded of it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import chdir
from typing import Any

from spectral_workflows.analysis.reader import Store
from spectral_workflows.config.compose import ComposedConfig, recompose_config
from spectral_workflows.config.settings import read_sweep_grid
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.cell import Cell
from spectral_workflows.grid.expand import expand_grid


def sweep_record(store: Store, run: str) -> dict[str, Any]:
    if "config" not in (record := store.runs.get(run, {})):
        raise UsageError(f"{store.location} doesn't have the config of the run {run}")
    return record


def config_of(record: Mapping[str, Any], overrides: Sequence[str] = (), config_dir: Any = None) -> ComposedConfig:
    return recompose_config(
        record["sweep"], record["config"], overrides, config_dir or _if_folder(record["config_dir"])
    )


def folder_of(record: Mapping[str, Any]) -> str:
    """Where its relative paths start: the run's own folder if that exists, else this one."""
    return _if_folder(record["directory"]) or os.getcwd()


def cells_of(record: Mapping[str, Any]) -> dict[str, Cell]:
    with chdir(folder_of(record)):
        return expand_grid(read_sweep_grid(config_of(record)))


def _if_folder(path: str | None) -> str | None:
    return path if path and os.path.isdir(path) else None
