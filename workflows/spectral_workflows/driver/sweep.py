"""A whole run: from overrides to a store, a table and figures."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spectral_workflows.clusters import driver_process
from spectral_workflows.config.compose import ComposedConfig, compose_config
from spectral_workflows.config.settings import Settings, read_cluster, read_settings
from spectral_workflows.driver.selection import Selection
from spectral_workflows.driver.signals import Interrupts, catch_interrupts
from spectral_workflows.store.shards import shard_stores, stores_to_consult

if TYPE_CHECKING:
    from spectral_workflows.driver.missing import Work


@dataclass(frozen=True)
class SweepResult:
    """What a run did. `computed`, `reused`, `failed` and `to_do` count cells, and add up to the grid's.

    Those of a shard add up to its share, and its `store` is the shard's own.
    """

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
        shard = settings.execution.shard
        cells = Selection(settings.grid, settings.request, shard)
        # Enough to make the same cells again.
        provenance = {
            "sweep": config.sweep,
            "config": config.values,
            "overrides": list(overrides),
            "directory": folder,
            "config_dir": str(config.folders[1]) if config.folders[1:] else None,
            **({"shard": [shard.index, shard.count]} if shard else {}),
        }
        return _run(settings, cells, provenance, interrupts)


def as_driver(config: ComposedConfig) -> AbstractContextManager[None]:
    # A dry run starts no cluster, and so needs no mpirun.
    return nullcontext() if config.values["dry_run"] is True else driver_process(read_cluster(config))


def _run(settings: Settings, cells: Selection, provenance: Mapping[str, Any], interrupts: Interrupts) -> SweepResult:
    # These imports are slow, and a bad setting should not wait for them.
    from spectral_workflows.driver.execute import fill_store, plan_work
    from spectral_workflows.driver.missing import missing_work
    from spectral_workflows.driver.summary import print_estimate, print_figures, print_inputs, print_results
    from spectral_workflows.store.snapshot import Snapshot

    execution, store = settings.execution, settings.execution.store

    def find_work(snapshot: Snapshot | None) -> "Work":
        others = stores_to_consult(execution.merged_store, store) if execution.shard else ()
        return missing_work(cells.checked_windows(), settings.request, snapshot, others)

    print_inputs(settings.grid)
    if not execution.shard and (unmerged := shard_stores(store)):
        cure = shlex.join(["kernel-spectra", "merge", "--shards-of", store])
        print(
            f"warning: this run doesn't see the {len(unmerged):,} shards that are not merged yet: {cure}",
            file=sys.stderr,
        )
    if execution.dry_run:
        work = plan_work(execution, find_work, Snapshot.find(store))
        print_estimate(execution, work)
        return SweepResult(store, 0, reused=(work.cells or 0) - work.plan.cells, failed=0, to_do=work.plan.cells)
    tally = fill_store(execution, find_work, provenance, interrupts)
    print_results(store, cells.windows(), tally, with_tables=not execution.shard)
    figures, reused = print_figures(store, settings.figures), tally.cells - tally.computed - tally.failed
    return SweepResult(store, tally.computed, reused, tally.failed, figures=figures, measured=tally.measured)
