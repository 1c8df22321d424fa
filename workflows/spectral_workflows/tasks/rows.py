"""Turn one cell into the store's rows."""

import time
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import asdict
from typing import Any, NamedTuple

from numpy.typing import NDArray

import spectral_core as sc
from spectral_workflows.extras import input_extras
from spectral_workflows.grid.cell import Cell, Columns, Slot, as_text
from spectral_workflows.grid.request import Request
from spectral_workflows.predictions import Predictions
from spectral_workflows.store.row import Row
from spectral_workflows.tasks.experiment import Experiment
from spectral_workflows.tasks.laws import LawKey, SolvedLaw, law_keys, solve_law

Results = tuple[Mapping[str, Any], Mapping[str, NDArray[Any]]]


class Job(NamedTuple):
    """A cell, and those of its rows that the store lacks."""

    cell: Cell
    key: str
    result_hash: str
    slots: tuple[Slot, ...]

    @property
    def kernels(self) -> list[str]:
        return list(dict.fromkeys(kernel for kernel, _ in self.slots))

    def columns(self) -> Columns:
        return {"key": self.key, "cell": self.result_hash, "basis": self.cell.basis(), **self.cell.parameters()}


def compute_rows(
    job: Job, request: Request, experiment: Experiment, laws: MutableMapping[LawKey, SolvedLaw]
) -> list[Row]:
    """``laws`` holds those that are solved already, and gains the rest."""
    started = time.perf_counter()
    keys = dict(zip(job.slots, law_keys(job.cell, job.slots), strict=True))
    # The laws come first, so that one which fails wastes no simulation.
    for key in keys.values():
        if key not in laws:
            laws[key] = solve_law(key, experiment.input_law)
    if job.cell.train:
        rows = list(_trained_rows(experiment, keys, laws))
    else:
        run = experiment.simulate(job.kernels) if job.cell.simulate else None
        rows = list(_untrained_rows(experiment, run, request, keys, laws))
    common = {**job.columns(), "simulated": job.cell.simulate, "seconds": time.perf_counter() - started}
    if job.cell.simulate:
        common |= {"d0": experiment.samples.x.shape[1], "actual_widths": as_text(job.cell.actual_widths)}
    return [Row(common | row.columns, row.arrays) for row in rows]


def failed_rows(job: Job, cause: str) -> list[Row]:
    """They stand where a later success will supersede them: every trained network has an epoch 0."""
    common = {**job.columns(), "status": "failed", "error": cause, "epoch": 0 if job.cell.train else -1}
    return [Row({**common, "kernel": kernel, "layer": layer}) for kernel, layer in job.slots]


def _untrained_rows(
    experiment: Experiment,
    run: sc.Simulation | None,
    request: Request,
    keys: Mapping[Slot, LawKey],
    laws: Mapping[LawKey, SolvedLaw],
) -> Iterator[Row]:
    cell = experiment.cell
    spikes = cell.spikes(request)
    predictions = Predictions(
        experiment.law_on, run, experiment.samples if spikes or request.ridges else None, spikes, request.ridges
    )
    warning = experiment.input_warning()
    for (kernel, layer), key in keys.items():
        row = _law_row(kernel, layer, laws[key])
        if run:
            # The simulator keeps the surrogate's shift apart. Adding it and taking it off again would lose the bulk.
            shifted = run.eigenvalues(kernel, shifted=True) if kernel == "surrogate" else None
            _extend(row, _comparison(laws[key].law, run.eigenvalues(kernel, layer), cell.dtype, shifted))
        _extend(row, ({"note": warning}, {}))
        if run and kernel == "ck":
            row.columns.update(asdict(run.orthonormality(layer)))
        if request.extras and (kernel, layer) == ("ck", 0):
            _extend(row, input_extras(request.extras, experiment.samples, experiment.dataset))
        _extend(row, predictions.row(kernel, layer, laws[key].law))
        yield row


def _trained_rows(
    experiment: Experiment, keys: Mapping[Slot, LawKey], laws: Mapping[LawKey, SolvedLaw]
) -> Iterator[Row]:
    """Each recorded CK is compared with its layer's limit at initialisation."""
    from spectral_workflows.training import train_network
    from spectral_workflows.training.outliers import outlier_results

    cell = experiment.cell
    assert cell.train is not None
    snapshots = train_network(
        cell.train,
        experiment.samples,
        cell.actual_widths,
        experiment.activations,
        cell.weight_stream(),
        normalize=cell.normalize,
        weight_scale=cell.weight_scale,
        bias_scale=cell.bias_scale,
    )
    for snapshot in snapshots:
        if ("ck", snapshot.layer) not in keys:
            continue
        solved = laws[keys["ck", snapshot.layer]]
        row = _law_row("ck", snapshot.layer, solved)
        _extend(row, _comparison(solved.law, snapshot.eigenvalues, "float64"))
        _extend(row, ({"epoch": snapshot.epoch, **snapshot.columns}, snapshot.arrays))
        if solved.law is not None and "support" in solved.arrays:
            _extend(row, outlier_results(solved.law, snapshot.eigenvalues))
        yield row


def _law_row(kernel: str, layer: int, solved: SolvedLaw) -> Row:
    columns: Columns = {"kernel": kernel, "layer": layer, "residual": solved.residual, "note": solved.note}
    return Row(columns, dict(solved.arrays))


def _comparison(
    law: sc.LimitLaw | None, eigenvalues: NDArray[Any], dtype: str, shifted: NDArray[Any] | None = None
) -> Results:
    """Distances are taken without the law's shift, which they don't depend on and which may swamp the bulk."""
    columns: Columns = {}
    if law is not None:
        bulk, values = law.shifted(), eigenvalues - law.shift if shifted is None else shifted
        try:
            columns["w1"] = sc.wasserstein_distance(bulk, values) / law.mean()
            columns["ks"] = sc.ks_distance(bulk, values, dtype=dtype)
        except sc.PrecisionError as reason:
            columns["note"] = str(reason)
    return columns, {"eigenvalues": eigenvalues}


def _extend(row: Row, results: Results) -> None:
    columns, arrays = results
    notes = dict.fromkeys(str(note) for note in (row.columns["note"], columns.get("note")) if note)
    row.columns.update(columns, note="; ".join(notes))
    row.arrays.update(arrays)
