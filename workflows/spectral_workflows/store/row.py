"""One row of the store, and its record of the measures that were taken on it."""

import json
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from numpy.typing import NDArray

from spectral_workflows.store.columns import Column, Scalar

#: The name under which a row of the theory alone records that its simulation failed.
SIMULATION = "simulation"


class Record(NamedTuple):
    """That a measure was taken on a row, or failed there."""

    #: Which function, with which settings. A name stands for one of these throughout a store.
    identity: str = ""
    #: All else that decides its values, such as its code. Those of a later version replace the earlier.
    version: str = ""
    #: Whether the row had its simulation by then.
    simulated: bool = False
    #: For a measure that runs along a coordinate, the points that are done. With several coordinates, the grids that
    #: are done, each with the points of every coordinate.
    at: tuple[Any, ...] = ()
    error: str = ""
    #: The writer fills this in.
    run: str = ""


@dataclass(frozen=True)
class Row:
    """The result for one cell, kernel, layer and epoch.

    A column that is left out, or is None, takes its default. An array that is left out is empty.
    """

    columns: dict[str, Scalar | None]
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    records: Mapping[str, Record] = field(default_factory=dict)
    #: Those of its columns and arrays that the format doesn't list.
    described: Mapping[str, Column] = field(default_factory=dict)
    #: The number of a stored row of the same basis, whose measures are to be kept. With no `key`, this row only adds
    #: measures to that one.
    builds_on: int | None = None

    def outputs_of(self, measure: str) -> list[str]:
        names = [*self.columns, *self.arrays]
        return [name for name in names if name in self.described and self.described[name].measure == measure]

    def updated(self, changes: "Row") -> "Row":
        arrays: Any = [changes.arrays, self.arrays]  # Chained, since a stored row reads an array only when asked.
        described = {**self.described, **changes.described}
        return Row(self.columns | changes.columns, ChainMap(*arrays), changes.records, described)

    def stamped(self, run: str) -> "Row":
        """With its records in the columns `measured` and `error`. Those that are new are credited to `run`."""
        if not self.records:
            return self
        records = {name: each if each.run else each._replace(run=run) for name, each in self.records.items()}
        errors = "; ".join(f"{name}: {each.error}" for name, each in sorted(records.items()) if each.error)
        columns = self.columns | {"measured": encode_records(tuple(records.items())), "error": errors}
        return replace(self, columns=columns, records=records)


@lru_cache(maxsize=1024)
def encode_records(records: tuple[tuple[str, Record], ...]) -> str:
    fields = {name: {key: value for key, value in each._asdict().items() if value} for name, each in records}
    return json.dumps(fields, sort_keys=True, separators=(",", ":")) if fields else ""


@lru_cache(maxsize=1024)
def decode_records(text: str) -> Mapping[str, Record]:
    fields = json.loads(text or "{}")
    return {name: Record(**each | {"at": _frozen(each.get("at", []))}) for name, each in fields.items()}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
