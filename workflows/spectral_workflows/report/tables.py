"""The report's tables, with every value already written as text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from spectral_workflows.analysis.summary import distances_of, group_means
from spectral_workflows.store.columns import COLUMNS as REGISTRY

#: What the tables read, besides the parameters.
COLUMNS = (
    *("key", "kernel", "layer", "epoch", "status", "error", "note"),
    *("ks", "w1", "ks_finite", "w1_finite", "residual", "seconds"),
)
MAX_ROWS = 50_000
_MAX_LISTED_VALUES = 20
_MEASURED = ("ks", "w1", "residual", "seconds")  # And their standard errors, and those of the finite law.
_DESCRIPTIONS = {name: column.description for name, column in REGISTRY.items()} | {
    "count": "number of seeds",
    "ks_sem": "standard error of the mean of ks",
    "w1_sem": "standard error of the mean of w1",
    "ks_finite": "ks, from the finite law of the NTK's own network",
    "w1_finite": "w1, from the finite law of the NTK's own network",
    "spectrum": "the row's number in the store",
}


@dataclass(frozen=True)
class Table:
    columns: list[dict[str, Any]]
    rows: list[tuple[str, ...]]
    #: The number of rows before the cut at MAX_ROWS.
    total: int


def settings(rows: pd.DataFrame, parameters: Sequence[str]) -> list[dict[str, Any]]:
    """Each parameter that applies to some row, with its values; those that vary come first."""
    listed = []
    all_synthetic = rows["gamma0"].notna().all()
    for name in parameters:
        if all_synthetic and name in ("input_center", "input_unit_norm"):
            continue
        texts = [text for text in _texts(rows[name].drop_duplicates().sort_values()) if text]
        if len(texts) > _MAX_LISTED_VALUES:
            texts = [*texts[:3], "…", f"{texts[-1]} ({len(texts):,} values)"]
        if texts:
            listed.append({"name": name, "texts": texts, "description": _DESCRIPTIONS.get(name, "")})
    return sorted(listed, key=lambda setting: len(setting["texts"]) == 1)


def errors(rows: pd.DataFrame, axes: Sequence[str]) -> Table:
    order = [*axes, *_place(rows)]
    filled = [name for name in ("residual", "seconds", "note") if any(_texts(rows[name].drop_duplicates()))]
    shown = rows.rename_axis("spectrum").reset_index()[[*order, *distances_of(rows), *filled, "spectrum"]]
    return _table(shown, order)


def seed_means(rows: pd.DataFrame, axes: Sequence[str]) -> Table | None:
    """Means over seeds, or None if there is nothing to average."""
    measured = rows.dropna(subset=["w1"])
    if measured["seed"].nunique() < 2:
        return None
    order = [*(name for name in axes if name != "seed"), *_place(rows)]
    return _table(group_means(measured, order, distances_of(measured)), order)


def failures(rows: pd.DataFrame, axes: Sequence[str]) -> Table:
    return _table(rows.rename_axis("spectrum").reset_index()[[*axes, "error", "spectrum"]], axes)


def _place(rows: pd.DataFrame) -> list[str]:
    return ["kernel", "layer", *(["epoch"] if (rows["epoch"] >= 0).any() else [])]


def _table(frame: pd.DataFrame, order: Sequence[str]) -> Table:
    total = len(frame)
    if total > MAX_ROWS and "w1" in frame:
        frame = frame.sort_values("w1", ascending=False, kind="stable")
    frame = frame.head(MAX_ROWS).sort_values(list(order), kind="stable")
    columns = [
        {"name": name, "numeric": frame[name].dtype.kind in "iuf", "description": _DESCRIPTIONS.get(name, "")}
        for name in frame
    ]
    return Table(columns, list(zip(*(_texts(frame[name]) for name in frame), strict=True)), total)


def _texts(column: pd.Series) -> list[str]:
    """A value that doesn't apply, which is NaN or the integer -1, is left blank."""
    values = column.tolist()
    if column.dtype.kind == "f":
        digits = 3 if str(column.name).removesuffix("_sem").removesuffix("_finite") in _MEASURED else 6
        return ["" if math.isnan(value) else f"{value:.{digits}g}" for value in values]
    if column.dtype.kind == "b" or column.name == "normalize":
        return ["true" if value else "false" for value in values]
    return ["" if value == -1 else str(value) for value in values]
