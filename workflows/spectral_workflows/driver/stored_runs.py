"""The config and the cells of a run, from what the store has recorded of it."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import chdir
from itertools import islice
from typing import Any

from spectral_workflows.analysis.reader import Store
from spectral_workflows.config.compose import ComposedConfig, recompose_config
from spectral_workflows.config.settings import read_sweep_grid
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.cell import Cell
from spectral_workflows.grid.expand import Combinations


def sweep_record(store: Store, run: str) -> dict[str, Any]:
    if "config" not in (record := store.runs.get(run, {})):
        raise UsageError(f"{store.location} doesn't have the config of the run {run}")
    return record


def config_of(record: Mapping[str, Any], overrides: Sequence[str] = (), config_dir: Any = None) -> ComposedConfig:
    """Of the whole sweep, even if the run was one shard of it."""
    values = record["config"] | {"shard": None}
    return recompose_config(record["sweep"], values, overrides, config_dir or _if_folder(record["config_dir"]))


def folder_of(record: Mapping[str, Any]) -> str:
    """Where its relative paths start: the run's own folder if that exists, else this one."""
    return _if_folder(record["directory"]) or os.getcwd()


def cells_of(record: Mapping[str, Any], keys: Collection[str]) -> dict[str, Cell]:
    """Those of the run's cells that have these keys. A large grid is gone through until all are found."""
    with chdir(folder_of(record)):
        cells = Combinations(read_sweep_grid(config_of(record))).cells()
    return dict(islice(((key, cell) for cell in cells if (key := cell.key()) in keys), len(keys)))


def _if_folder(path: str | None) -> str | None:
    return path if path and os.path.isdir(path) else None
