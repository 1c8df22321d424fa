"""The store's row for a user's own kernel."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import nan
from typing import Any

from spectral_core.arrays import Floats
from spectral_workflows.grid.axes import as_text
from spectral_workflows.measures import COMPARED
from spectral_workflows.measures.base import Measure
from spectral_workflows.store.columns import ROW_VERSION, Column
from spectral_workflows.store.row import Row
from spectral_workflows.tasks.compared import ComparedExperiment, ComparedIngredients
from spectral_workflows.tasks.rows import with_measures

_DESCRIBED = {
    "model": Column("", "name of the user's model, whose own kernel the row compares with the law", parameter=True),
    "array_hash": Column("", "hash of the numbers that were compared"),
    "input_eigenvalues": Column(nan, "eigenvalues of the Gram matrix of a compared model's own samples, ascending"),
}


def compared_row(
    experiment: ComparedExperiment,
    eigenvalues: Floats,
    array_hash: str,
    reading: Mapping[str, Any],
    remarks: Sequence[str],
    measures: Sequence[Measure],
) -> Row:
    """`reading` is all else that turned the array into a kernel, and `remarks` open the row's note."""
    compared, cell, solved = experiment.compared, experiment.cell, experiment.solved
    identity = json.dumps([compared.key(), cell.basis(), array_hash, reading], sort_keys=True)
    columns = {
        "key": compared.key(),
        "cell": hashlib.sha256(identity.encode()).hexdigest()[: len(compared.key())],
        "basis": cell.basis(),
        **cell.columns(),
        **compared.place._asdict(),
        "model": compared.model,
        "array_hash": array_hash,
        "simulated": False,
        "row_version": ROW_VERSION,
        "d0": cell.d0,
        "actual_widths": as_text(cell.actual_widths),
        "residual": solved.residual,
        "note": "; ".join(remarks),
    }
    arrays = {**solved.arrays, "eigenvalues": eigenvalues}
    if compared.input_eigenvalues is not None:
        arrays["input_eigenvalues"] = compared.input_eigenvalues
    ingredients = ComparedIngredients(experiment, compared.place, True, columns, eigenvalues)
    row = with_measures(columns, arrays, [*COMPARED, *measures], ingredients, None, raising=False)
    return replace(row, described={**_DESCRIBED, **row.described})
