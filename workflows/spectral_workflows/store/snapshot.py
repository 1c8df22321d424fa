"""A store as of one commit, read a column at a time."""

import json
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spectral_workflows.errors import UsageError
from spectral_workflows.store.chunks import read_chunk
from spectral_workflows.store.columns import IDENTITY
from spectral_workflows.store.layout import ROWS, Layout, count_name, read_layout
from spectral_workflows.store.location import Location, open_storage
from spectral_workflows.store.storage.base import Storage


class Snapshot:
    """Reads only the variables that it is asked for. Later commits don't show."""

    def __init__(self, storage: Storage, layout: Layout) -> None:
        self.storage = storage
        self.layout = layout
        self._variables: dict[str, NDArray[Any]] = {}
        self._offsets: dict[str, NDArray[np.int64]] = {}
        self._last_chunk: dict[str, tuple[int, NDArray[Any]]] = {}

    @classmethod
    def open(cls, location: Location) -> "Snapshot":
        storage = open_storage(location)
        layout = read_layout(storage)
        if layout is None:
            raise UsageError(f"there is no store at {storage.location}")
        return cls(storage, layout)

    def variable(self, name: str) -> NDArray[Any]:
        """All of one variable, superseded rows included."""
        if name not in self._variables:
            variable = self.layout.variables[name]
            pieces = [np.empty(0, variable.dtype)]
            for index in range(-(-variable.length // variable.chunk)):
                items = read_chunk(self.storage, name, variable, index)
                if variable.dtype.hasobject:  # keep one copy of each repeated text
                    codes, distinct = pd.factorize(items)
                    items = distinct[codes]
                pieces.append(items)
            self._variables[name] = np.concatenate(pieces)
        return self._variables[name]

    def frame(self, names: Iterable[str], rows: NDArray[np.intp] | None = None) -> pd.DataFrame:
        """Some columns of the given rows (of all, by default), indexed by row number."""
        index = pd.Index(np.arange(self.layout.rows) if rows is None else rows, name=ROWS)
        columns = {name: self.variable(name)[index] for name in names}
        return pd.DataFrame({name: pd.Series(items, index, items.dtype) for name, items in columns.items()}, index)

    @cached_property
    def current(self) -> NDArray[np.intp]:
        """The numbers of the rows that no later row supersedes."""
        return np.flatnonzero(~self.frame(IDENTITY).duplicated(keep="last"))

    @cached_property
    def runs(self) -> dict[str, dict[str, Any]]:
        """Each run's provenance by its name, oldest first."""
        records = sorted(map(json.loads, self.variable("provenance")), key=lambda record: record["started"])
        return {record["run"]: record for record in records}

    def array(self, name: str, row: int) -> NDArray[Any]:
        """One row's part of a ragged array."""
        if name not in self._offsets:
            self._offsets[name] = np.concatenate([[0], np.cumsum(self.variable(count_name(name)))])
        variable = self.layout.variables[name]
        start, stop = self._offsets[name][row : row + 2].tolist()
        pieces = [np.empty(0, variable.dtype)]
        while start < stop:
            index, offset = divmod(start, variable.chunk)
            if name not in self._last_chunk or self._last_chunk[name][0] != index:
                self._last_chunk[name] = index, read_chunk(self.storage, name, variable, index)
            count = min(stop - start, variable.chunk - offset)
            pieces.append(self._last_chunk[name][1][offset : offset + count])
            start += count
        return np.concatenate(pieces)
