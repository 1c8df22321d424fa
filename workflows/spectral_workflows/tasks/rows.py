"""Turn one job into the store's rows."""

import threading
import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from spectral_workflows.grid.axes import Columns, as_text
from spectral_workflows.measures import STANDARD
from spectral_workflows.measures.base import Measure, Place, Results
from spectral_workflows.store.columns import COLUMNS, ROW_VERSION, Column
from spectral_workflows.store.row import SIMULATION, Record, Row
from spectral_workflows.tasks.compared import ComparedExperiment, ComparedIngredients
from spectral_workflows.tasks.experiment import Experiment
from spectral_workflows.tasks.ingredients import Ingredients
from spectral_workflows.tasks.job import Job, Unmeasured
from spectral_workflows.tasks.laws import SolvedLaw

_LONGEST_CAUSE = 500

#: By thread, the name of the measure that it is taking, for the time limit to blame.
measuring: dict[int, str] = {}


def compute_rows(job: Job, experiment: Experiment | None, *, raising: bool = False) -> list[Row]:
    """The job's new rows, and what its stored rows gain. A measure that raises fails by itself, unless `raising`."""
    started = time.perf_counter()
    steps = [(row.place.epoch, partial(_measured_row, row, experiment)) for row in job.unmeasured]
    if experiment and job.slots:
        cell, common = experiment.cell, identity_columns(job) | {"row_version": ROW_VERSION}
        if cell.simulate:
            common |= {"d0": cell.d0, "actual_widths": as_text(cell.actual_widths)}
        # The laws come first, so that one which fails wastes no simulation.
        laws = [experiment.law(key) for key in cell.law_keys(job.slots)]
        for epoch in cell.train.recorded_epochs if cell.train else [-1]:
            for slot, solved in zip(job.slots, laws, strict=True):
                steps.append((epoch, partial(_new_row, job, experiment, Place(*slot, epoch), solved, common)))
    # Training keeps one epoch at a time.
    rows = [step(raising) for _, step in sorted(steps, key=lambda step: step[0])]
    seconds = time.perf_counter() - started
    for row in rows:
        if "key" in row.columns:
            row.columns["seconds"] = seconds
    return rows


def failed_rows(job: Job, cause: str) -> list[Row]:
    """A failure is added to a stored result, and never takes its place."""
    rows = [
        Row({}, records={each.name: _record(each, row.simulated, cause) for each in row.measures}, builds_on=row.number)
        for row in job.unmeasured
    ]
    for kernel, layer in job.slots:
        if (number := job.bases.get((kernel, layer))) is not None:
            rows.append(Row({}, records={SIMULATION: Record(error=cause)}, builds_on=number))
        else:
            # It stands where a later success will supersede it: every trained network has an epoch 0.
            place: Columns = {"kernel": kernel, "layer": layer, "epoch": 0 if job.cell and job.cell.train else -1}
            rows.append(Row({**identity_columns(job), **place, "status": "failed", "error": cause}))
    return rows


def identity_columns(job: Job) -> Columns:
    assert job.cell is not None
    return {"key": job.key, "cell": job.result_hash, "basis": job.cell.basis(), **job.cell.columns()}


def cause_of(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:_LONGEST_CAUSE]


def _new_row(job: Job, experiment: Experiment, place: Place, solved: SolvedLaw, common: Columns, raising: bool) -> Row:
    simulated = experiment.cell.simulate
    columns = {**common, **place._asdict(), "simulated": simulated, "residual": solved.residual, "note": solved.note}
    if place.epoch < 0:
        del columns["epoch"]
    ingredients, arrays = Ingredients(experiment, place, simulated, columns), dict(solved.arrays)
    if ingredients.eigenvalues is not None:
        arrays["eigenvalues"] = ingredients.eigenvalues
    elif simulated:
        columns["note"] = _joined([solved.note, experiment.why_no_matrix(place)])
    measures = [each for each in (*STANDARD, *job.measures) if each.applies(place)]
    return with_measures(columns, arrays, measures, ingredients, job.bases.get((place.kernel, place.layer)), raising)


def _measured_row(row: Unmeasured, experiment: Experiment | None, raising: bool) -> Row:
    kind = ComparedIngredients if isinstance(experiment, ComparedExperiment) else Ingredients
    ingredients = kind(experiment, row.place, row.simulated, row.columns, row.eigenvalues)
    return with_measures({}, {}, row.measures, ingredients, row.number, raising)


def with_measures(
    columns: dict[str, Any],
    arrays: dict[str, Any],
    measures: Sequence[Measure],
    ingredients: Ingredients,
    builds_on: int | None,
    raising: bool,
) -> Row:
    records: dict[str, Record] = {}
    described: dict[str, Column] = {}
    for measure in measures:
        if measure.failure:
            records[measure.name] = _record(measure, ingredients.simulated, measure.failure)
            continue
        measuring[threading.get_ident()] = measure.name
        try:
            results = dict(_take(measure, ingredients) or {})
            if clash := results.keys() & described.keys():
                raise ValueError(f"another measure gives {min(clash)} already")
        except (Exception, SystemExit) as error:
            if raising or measure.standard:
                raise
            records[measure.name] = _record(measure, ingredients.simulated, cause_of(error))
            continue
        finally:
            del measuring[threading.get_ident()]
        if not measure.standard:
            records[measure.name] = _record(measure, ingredients.simulated)
        if note := results.pop("note", ""):
            columns["note"] = _joined([columns.get("note", ""), note])
        for name, value in results.items():
            is_array = isinstance(value, np.ndarray)
            (arrays if is_array else columns)[name] = value
            if name not in COLUMNS:
                described[name] = measure.describe(name, isinstance(value, str), is_array)
    return Row(columns, arrays, records, described, builds_on)


def _take(measure: Measure, ingredients: Ingredients) -> Results | None:
    if measure.requires_simulation and not ingredients.simulated:
        return None
    arguments = dict(measure.settings)
    for name, required in measure.arguments.items():
        if (value := ingredients.get(name)) is not None:
            arguments[name] = value
        elif required:
            return None
    return measure.function(**arguments)


def _record(measure: Measure, simulated: bool, error: str = "") -> Record:
    return Record(measure.identity, measure.version, simulated, () if error else measure.at, error)


def _joined(notes: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, notes)))
