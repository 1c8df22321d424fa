"""Run a stored row again in this process."""

import os
import warnings
from contextlib import chdir
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

import spectral_core as sc
from spectral_workflows.config.compose import ComposedConfig, config_folders
from spectral_workflows.config.settings import read_request, read_sweep_grid
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.expand import expand_grid
from spectral_workflows.inputs import load_dataset
from spectral_workflows.store import Store, open_store
from spectral_workflows.tasks.experiment import Experiment
from spectral_workflows.tasks.laws import LawKey, SolvedLaw, law_keys
from spectral_workflows.tasks.rows import Job, compute_rows

if TYPE_CHECKING:
    from spectral_workflows.store.reader import RowName


@dataclass(frozen=True)
class Rerun:
    """A row computed afresh, with the objects that it came from."""

    columns: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    #: The limit law; None if the row has none.
    law: sc.LimitLaw | None
    #: The n × d₀ samples, and the network with its matrices. None for the theory alone; training keeps no network.
    x: NDArray[Any] | None
    simulation: sc.Simulation | None


def rerun(store: Store | str | os.PathLike[str], row: "RowName") -> Rerun:
    """Compute a row, named by its number or a point of the cube, here and now. A failed cell raises its own exception.

    Nothing is written. The run's config is taken from the store, and so its activations are imported: as with any
    code, rerun only what you trust. Relative paths start from the run's folder if that exists, else from this one.
    """
    store = store if isinstance(store, Store) else open_store(store)
    try:
        row = store._row_number(row)
    except IndexError as error:
        raise UsageError(f"{store.location} has no current row to run again: {error}") from None
    found = store.frame([f"spectrum={row}"], ["key", "cell", "run", "kernel", "layer", "epoch"])
    if found.empty:
        raise UsageError(f"{store.location} has no current row {row}")
    stored = found.iloc[0]
    run = store.runs[stored.run]
    with chdir(_if_folder(run["directory"]) or "."):
        config = ComposedConfig(run["sweep"], run["config"], config_folders(_if_folder(run["config_dir"])))
        request = read_request(config.values)
        cell = expand_grid(read_sweep_grid(config)).get(stored.key)
        if cell is None:
            raise UsageError(f"the config of row {row} no longer gives its cell: has its input's YAML changed?")
        experiment = Experiment(cell, load_dataset(cell.input))
    if cell.result_hash(stored.key, request) != stored.cell:
        warnings.warn("the data, the activation or the numerics have changed since this row was stored", stacklevel=2)

    laws: dict[LawKey, SolvedLaw] = {}
    job = Job(cell, stored.key, cell.result_hash(stored.key, request), tuple(cell.slots(request)))
    rows = compute_rows(job, request, experiment, laws)
    place = (stored.kernel, stored.layer, stored.epoch)
    fresh = next(r for r in rows if (r.columns["kernel"], r.columns["layer"], r.columns.get("epoch", -1)) == place)
    (key,) = law_keys(cell, [(stored.kernel, int(stored.layer))])
    x = experiment.samples.x if cell.simulate else None
    return Rerun(fresh.columns, fresh.arrays, laws[key].law, x, experiment.simulation)


def _if_folder(path: str | None) -> str | None:
    return path if path and os.path.isdir(path) else None
