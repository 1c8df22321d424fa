"""A whole run: from overrides to a store, a table and figures."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from spectral_workflows.clusters import driver_process
from spectral_workflows.config.compose import ComposedConfig, compose_config
from spectral_workflows.config.settings import Settings, read_cluster, read_settings
from spectral_workflows.driver.refusals import check_cells
from spectral_workflows.driver.signals import Interrupts, catch_interrupts
from spectral_workflows.grid.cell import Cell
from spectral_workflows.grid.expand import expand_grid


@dataclass(frozen=True)
class SweepResult:
    """What a run did. `computed`, `reused`, `failed` and `to_do` count cells, and add up to the grid's."""

    store: str
    computed: int
    reused: int
    failed: int
    #: What a dry run found missing.
    to_do: int = 0
    figures: tuple[Path, ...] = ()
    #: Those of the computed that were stored already, and only gained measures.
    measured: int = 0


def run_sweep(overrides: Sequence[str] = (), *, config_dir: str | os.PathLike[str] | None = None) -> SweepResult:
    """Do what `kernel-spectra run` does, given its arguments, such as `["store=out.zarr", "grid.depth=2,4"]`.

    A bad setting raises `UsageError` before any work. A cell that fails is stored and counted, and raises nothing.
    """
    words = shlex.split(overrides) if isinstance(overrides, str) else list(overrides)
    return run_config(compose_config(words, config_dir), words, os.getcwd())


def run_config(config: ComposedConfig, overrides: Sequence[str], folder: str) -> SweepResult:
    """The relative paths of inputs start from `folder`."""
    with as_driver(config), catch_interrupts() as interrupts:
        settings = read_settings(config, folder)
        cells = expand_grid(settings.grid)
        check_cells(cells.values(), settings.request)
        # Enough to make the same cells again.
        provenance = {
            "sweep": config.sweep,
            "config": config.values,
            "overrides": list(overrides),
            "directory": folder,
            "config_dir": str(config.folders[1]) if config.folders[1:] else None,
            "cells": len(cells),
        }
        return _run(settings, cells, provenance, interrupts)


def as_driver(config: ComposedConfig) -> AbstractContextManager[None]:
    # A dry run starts no cluster, and so needs no mpirun.
    return nullcontext() if config.values["dry_run"] is True else driver_process(read_cluster(config))


def _run(
    settings: Settings, cells: Mapping[str, Cell], provenance: Mapping[str, Any], interrupts: Interrupts
) -> SweepResult:
    # These imports are slow, and a bad setting should not wait for them.
    from spectral_workflows.driver.execute import fill_store, plan_work
    from spectral_workflows.driver.missing import missing_work
    from spectral_workflows.driver.summary import print_estimate, print_figures, print_inputs, print_results
    from spectral_workflows.store.snapshot import Snapshot

    execution, find_work = settings.execution, partial(missing_work, cells, settings.request)
    if execution.dry_run:
        work, plan = plan_work(execution, find_work, Snapshot.find(execution.store))
        print_inputs(settings.grid)
        print_estimate(execution, len(cells), work, plan)
        return SweepResult(
            execution.store, computed=0, reused=len(cells) - len(work.jobs), failed=0, to_do=len(work.jobs)
        )
    tally = fill_store(execution, find_work, provenance, interrupts)
    print_results(execution.store, cells, tally)
    figures, reused = print_figures(settings), len(cells) - tally.computed - tally.failed
    return SweepResult(execution.store, tally.computed, reused, tally.failed, figures=figures, measured=tally.measured)
