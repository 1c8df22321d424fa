"""A store as of one commit, read a column at a time."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spectral_workflows.errors import UsageError
from spectral_workflows.store import version1
from spectral_workflows.store.chunks import read_chunk
from spectral_workflows.store.columns import IDENTITY, Scalar
from spectral_workflows.store.layout import ROWS, Layout, count_name
from spectral_workflows.store.location import Location, open_storage
from spectral_workflows.store.metadata import read_layout
from spectral_workflows.store.row import Record, Row, decode_records
from spectral_workflows.store.storage.base import DamageError, Storage


class Snapshot:
    """Reads only the variables that it is asked for. Later rows don't show, though measures added to its rows may."""

    def __init__(self, storage: Storage, layout: Layout) -> None:
        self.storage = storage
        self.layout = layout
        #: Whether it has read a chunk that was amended after its commit.
        self.overtaken = False
        self._variables: dict[str, NDArray[Any]] = {}
        self._offsets: dict[str, NDArray[np.int64]] = {}
        self._last_chunk: dict[str, tuple[int, NDArray[Any]]] = {}
        #: Columns that an older format lacks, and that exist only here.
        self.derived: list[str] = []
        if layout.attrs["format_version"] == 1:
            for name, (variable, values) in version1.added_columns(layout, self.variable, self.array).items():
                self.layout = self.layout.with_variables({name: variable.resized(len(values))})
                self._variables[name] = values
                self.derived.append(name)

    @classmethod
    def open(cls, location: Location) -> "Snapshot":
        storage = open_storage(location)
        return cls(storage, cls.last_layout(storage))

    @staticmethod
    def last_layout(storage: Storage) -> Layout:
        if (layout := read_layout(storage)) is None:
            raise UsageError(f"there is no store at {storage.location}")
        return layout

    @classmethod
    def find(cls, location: Location) -> "Snapshot | None":
        """None where a store could be created."""
        storage = open_storage(location)
        layout = read_layout(storage)
        return None if layout is None else cls(storage, layout)

    def variable(self, name: str) -> NDArray[Any]:
        """All of one variable, superseded rows included."""
        if name not in self._variables:
            variable = self.layout.variables[name]
            pieces = [np.empty(0, variable.dtype)]
            for index in range(variable.chunks):
                items = self.chunk(name, index)
                if variable.dtype.hasobject:  # keep one copy of each repeated text
                    codes, distinct = pd.factorize(items)
                    items = distinct[codes]
                pieces.append(items)
            self._variables[name] = np.concatenate(pieces)
        return self._variables[name]

    def chunk(self, name: str, index: int) -> NDArray[Any]:
        variable = self.layout.variables[name]
        count, tried = min(variable.chunk, variable.length - index * variable.chunk), variable
        while True:
            try:
                return read_chunk(self.storage, name, tried, index)[:count]
            except DamageError:
                latest = (read_layout(self.storage) or self.layout).variables.get(name, tried)
                if latest == tried or not latest.attrs.get("amended"):
                    raise
                tried, self.overtaken = latest, True

    def take(self, name: str, places: NDArray[np.intp]) -> NDArray[Any]:
        """Some items of a variable, reading only their chunks."""
        if name in self._variables:
            return self._variables[name][places]
        variable = self.layout.variables[name]
        items, chunks = np.empty(len(places), variable.dtype), places // variable.chunk
        for index in np.unique(chunks).tolist():
            items[chunks == index] = self._kept_chunk(name, index)[places[chunks == index] % variable.chunk]
        return items

    def frame(self, names: Iterable[str], rows: NDArray[np.intp] | None = None) -> pd.DataFrame:
        """Some columns of the given rows (of all, by default), indexed by row number."""
        index = pd.Index(np.arange(self.layout.rows) if rows is None else rows, name=ROWS)
        columns = {name: self.variable(name)[index] for name in names}
        return pd.DataFrame({name: pd.Series(items, index, items.dtype) for name, items in columns.items()}, index)

    def row_versions(self) -> NDArray[np.int64]:
        """Of every row. A store that only earlier releases wrote to has no such column."""
        found = "row_version" in self.layout.variables
        return self.variable("row_version") if found else np.ones(self.layout.rows, np.int64)

    @cached_property
    def current(self) -> NDArray[np.intp]:
        """The numbers of the rows that no later row supersedes."""
        return self.latest_of(np.arange(self.layout.rows))

    def latest_of(self, numbers: NDArray[np.intp]) -> NDArray[np.intp]:
        """The last of these rows at each place. A failure doesn't count against a result of the same basis."""
        rows, failed = self.frame(IDENTITY, numbers), self.variable("status")[numbers] != "ok"
        if failed.any():
            basis, place = pd.Series(self.variable("basis")[numbers], rows.index), rows.groupby(list(IDENTITY)).ngroup()
            changes = (basis != basis.groupby(place).shift()).groupby(place).cumsum()
            after_a_result = pd.Series(~failed, rows.index).groupby([place, changes]).cummax()
            rows = rows[~(failed & after_a_result)]
        return np.asarray(rows.index[~rows.duplicated(keep="last")])

    @cached_property
    def runs(self) -> dict[str, dict[str, Any]]:
        """Each run's provenance by its name, oldest first."""
        records = sorted(map(json.loads, filter(None, self.variable("provenance"))), key=lambda run: run["started"])
        return {record["run"]: record for record in records}

    @property
    def started(self) -> dict[str, str]:
        return {run: record["started"] for run, record in self.runs.items()}

    def records(self) -> Iterator[tuple[str, Record]]:
        """The distinct records of the current rows, each with its measure's name."""
        for text in pd.unique(self.variable("measured")[self.current]):
            yield from decode_records(text).items()

    def array(self, name: str, row: int) -> NDArray[Any]:
        """One row's part of a ragged array."""
        variable = self.layout.variables[name]
        start, stop = self.offsets(name)[row : row + 2].tolist()
        pieces = [np.empty(0, variable.dtype)]
        while start < stop:
            index, offset = divmod(start, variable.chunk)
            count = min(stop - start, variable.chunk - offset)
            pieces.append(self._kept_chunk(name, index)[offset : offset + count])
            start += count
        return np.concatenate(pieces)

    def array_bytes(self, row: int) -> int:
        return sum(8 * int(self.take(count_name(name), np.array([row]))[0]) for name in self.layout.arrays)

    def offsets(self, name: str) -> NDArray[np.int64]:
        """Where each row's part of a ragged array starts, and then where the last one ends."""
        if name not in self._offsets:
            offsets = np.concatenate([[0], np.cumsum(self.variable(count_name(name)))])
            if offsets[-1] != self.layout.variables[name].length:
                raise DamageError(self.storage.location, f"{count_name(name)} doesn't add up to the length of {name}")
            self._offsets[name] = offsets
        return self._offsets[name]

    def rows(self, numbers: Sequence[int]) -> list[Row]:
        """Whole rows, less the columns at their defaults. An array is read when it is asked for."""
        places, layout = np.array(numbers, dtype=np.intp), self.layout
        values: list[dict[str, Scalar | None]] = [{} for _ in numbers]
        for name, variable in layout.along_rows.items() if numbers else ():
            items = self.take(name, places)
            given = np.flatnonzero((items != variable.default) & (items == items))
            for position, item in zip(given.tolist(), items[given].tolist(), strict=True):
                values[position][name] = item
        rows = []
        for number, columns in zip(numbers, values, strict=True):
            arrays = _StoredArrays(self, number, [name for name in layout.arrays if columns.pop(count_name(name), 0)])
            rows.append(Row(columns, arrays, decode_records(columns.get("measured", "")), layout.described))
        return rows

    def _kept_chunk(self, name: str, index: int) -> NDArray[Any]:
        if name not in self._last_chunk or self._last_chunk[name][0] != index:
            self._last_chunk[name] = index, self.chunk(name, index)
        return self._last_chunk[name][1]


class _StoredArrays(Mapping[str, NDArray[Any]]):
    def __init__(self, snapshot: Snapshot, row: int, names: list[str]) -> None:
        self._snapshot, self._row, self._names = snapshot, row, names

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._names:
            raise KeyError(name)
        return self._snapshot.array(name, self._row)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
