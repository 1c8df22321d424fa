"""A whole run: from overrides to a store, a table and figures."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spectral_workflows.clusters import driver_process, worker_memory
from spectral_workflows.config.compose import ComposedConfig, compose_config
from spectral_workflows.config.settings import Settings, read_cluster, read_settings
from spectral_workflows.driver.signals import Interrupts, catch_interrupts
from spectral_workflows.grid.cell import Cell
from spectral_workflows.grid.expand import expand_grid
from spectral_workflows.grid.sizes import check_cells


@dataclass(frozen=True)
class SweepResult:
    """What a run did. The counts are of cells, and add up to the grid's."""

    store: str
    computed: int
    reused: int
    failed: int
    #: What a dry run found missing.
    to_do: int = 0
    figures: tuple[Path, ...] = ()


def run_sweep(overrides: Sequence[str] = (), *, config_dir: str | os.PathLike[str] | None = None) -> SweepResult:
    """Do what `kernel-spectra run` does, given its arguments, such as `["store=out.zarr", "grid.depth=2,4"]`.

    A bad setting raises `UsageError` before any work. A cell that fails is stored and counted, and raises nothing.
    """
    words = shlex.split(overrides) if isinstance(overrides, str) else list(overrides)
    config = compose_config(words, config_dir)
    # A dry run starts no cluster, and so needs no mpirun.
    alone = nullcontext() if config.values["dry_run"] is True else driver_process(read_cluster(config))
    with alone, catch_interrupts() as interrupts:
        settings = read_settings(config)
        cells = expand_grid(settings.grid)
        check_cells(cells.values(), settings.request)
        if settings.dry_run:
            return _dry_run(settings, cells)
        return _run(settings, cells, provenance_of(config, words), interrupts)


def provenance_of(config: ComposedConfig, overrides: Sequence[str]) -> dict[str, Any]:
    """Enough to make the same cells again."""
    return {
        "sweep": config.sweep,
        "config": config.values,
        "overrides": list(overrides),
        "directory": os.getcwd(),
        "config_dir": str(config.folders[1]) if config.folders[1:] else None,
    }


# The imports below are slow, and a bad setting should not wait for them.


def _dry_run(settings: Settings, cells: Mapping[str, Cell]) -> SweepResult:
    from spectral_workflows.driver.missing import check_replacements, missing_jobs, read_stored
    from spectral_workflows.driver.plan import make_plan
    from spectral_workflows.driver.summary import print_estimate

    stored = read_stored(settings.store)
    jobs = missing_jobs(cells, settings.request, stored)
    warning = check_replacements(jobs, stored)
    print_estimate(settings, len(cells), make_plan(jobs, settings.request, worker_memory(settings.cluster)))
    if warning:
        print(warning, file=sys.stderr)
    return SweepResult(settings.store, computed=0, reused=len(cells) - len(jobs), failed=0, to_do=len(jobs))


def _run(
    settings: Settings, cells: Mapping[str, Cell], provenance: Mapping[str, Any], interrupts: Interrupts
) -> SweepResult:
    from spectral_workflows.driver.execute import fill_store
    from spectral_workflows.driver.summary import print_figures, print_results

    computed, failed = fill_store(settings, cells, provenance, interrupts)
    print_results(settings, cells, computed, failed)
    figures = print_figures(settings)
    return SweepResult(settings.store, computed, len(cells) - computed - failed, failed, figures=figures)
