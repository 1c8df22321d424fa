"""A store of format 1 seen as one of format 2. A reader does this in memory, and the first writer stores the result.

Format 1 has no checksums, doesn't say which measures a row has, and gives activations' parameters no columns.
"""

from collections.abc import Callable
from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_workflows.activation_names import parameter_columns
from spectral_workflows.store.columns import COLUMNS, Column, describe_column
from spectral_workflows.store.layout import COMPRESSOR, Layout, Variable, attributes, column_variable, count_name
from spectral_workflows.store.row import Record, encode_records


def _both(*names: str) -> list[str]:
    return [f"{name}_{route}" for name in names for route in ("predicted", "simulated")]


_OF_SPIKES = ["spike", *_both("outlier", "overlap", "sinking_layer")]
_OF_RIDGES = _both("effective_dimension", "log_determinant", "training_error", "gcv", "evidence")
_OF_INNER_PRODUCTS = [f"inner_product_{name}" for name in ("low", "high", "edges", "counts")]
_OF_IMAGES = ["example_images", "image_labels", "image_shape", "images_original", "images_prepared"]
_MEASURED = {
    "ridges": Column(nan, measure="regression", along="ridge", coordinate=1),
    **{name: Column(nan, measure="regression", along="ridge") for name in _OF_RIDGES},
    **{name: Column(nan, measure="outliers", along="spike_rank") for name in _OF_SPIKES},
    **{f"top_{name}": Column(nan, measure="outliers") for name in _OF_SPIKES},
    **{name: Column(nan, measure="inner_products") for name in _OF_INNER_PRODUCTS},
    **{name: Column(nan, measure="images") for name in _OF_IMAGES},
}
_OF_TRAINING = ["epoch_losses", "escaped_eigenvalues", "labels", "pc_fit", "classes", "target", "initial_edge"]
_OF_TRAINING += ["outlier_count", "pc_score", "test_score", "training_loss", "training_score"]
_OTHERS = {*_OF_TRAINING, *_MEASURED, "bulk_condition_number", "condition_number"}


def described(variables: dict[str, Variable], *, rewritten: bool) -> dict[str, Variable]:
    """With the attributes of format 2 on the variables that are ours. `rewritten` says that xarray has written here."""
    names = {*Layout.empty().variables, *_OTHERS, *map(count_name, _OTHERS)}
    result = dict(variables)
    for name, variable in variables.items():
        setting = name.startswith(("input_", "train_")) and variable.zarray["compressor"] == COMPRESSOR
        if name in names or setting:
            # With no checksums, only this tells a chunk that xarray left out from one that was lost.
            sparse = {"checked_chunk": 0} if rewritten and variable.is_column else {}
            result[name] = variable.with_attrs(
                written_as=name, **attributes(_MEASURED.get(name, Column(nan))), **sparse
            )
    return result


def added_columns(
    layout: Layout, read: Callable[[str], NDArray[Any]], array: Callable[[str, int], NDArray[Any]]
) -> dict[str, tuple[Variable, NDArray[Any]]]:
    """The columns that format 2 has and this store lacks, each with its values."""

    import pandas as pd

    def found(name: str) -> NDArray[Any]:
        return np.nan_to_num(read(name)) if name in layout.variables else np.zeros(layout.rows)

    def measured(row: int, run: str, simulated: bool, ridges: int, spikes: int, products: int, images: int) -> str:
        record = Record(simulated=bool(simulated), run=run)
        records = {
            "regression": ridges and record._replace(at=tuple(array("ridges", row).tolist())),
            "outliers": spikes and record._replace(version=f"spikes={spikes:.0f}"),
            "inner_products": products and record,
            "images": images and record,
        }
        return encode_records(tuple((name, each) for name, each in records.items() if isinstance(each, Record)))

    # All the rows of a run that have a measure have it at the same ridges, so one row speaks for its kind.
    marks = ("simulated", "ridges_count", "spike_count", "inner_product_counts_count", "images_original_count")
    rows = pd.DataFrame({"run": read("run"), **{name: found(name) for name in marks}})
    kinds = rows.groupby(list(rows), sort=False).ngroup().to_numpy()
    texts = np.array([measured(*kind) for kind in rows.drop_duplicates().itertuples()], dtype=object)
    columns = {"measured": (COLUMNS["measured"], texts[kinds])}

    codes, activations = pd.factorize(read("activation"))
    for name, values in pd.DataFrame([parameter_columns(text) for text in activations]).items():
        columns[name] = describe_column(name, nan), values.to_numpy(float)[codes]
    return {name: (column_variable(name, column), values) for name, (column, values) in columns.items()}
