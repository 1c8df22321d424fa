"""Finding the rows of some cells in a store that may hold millions of others."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_workflows.driver.spill import Spill
from spectral_workflows.store.chunks import recorded
from spectral_workflows.store.codes import factorized
from spectral_workflows.store.snapshot import Snapshot


class StoredRow(NamedTuple):
    number: int
    kernel: str
    layer: int
    epoch: int
    basis: str
    cell: str
    simulated: bool
    status: str
    measured: str
    version: int


class StoredCells:
    """Some rows of a store, by key."""

    def __init__(self, snapshot: Snapshot | None, numbers: NDArray[np.intp] | None = None) -> None:
        self.positions: dict[str, list[int]] = {}
        if snapshot is not None:
            numbers = snapshot.current if numbers is None else numbers
            for position, key in enumerate(snapshot.take("key", numbers).tolist()):
                self.positions.setdefault(key, []).append(position)
            columns = (snapshot.take(name, numbers) for name in StoredRow._fields[1:-1])
            self._columns = [column.tolist() for column in (numbers, *columns, snapshot.row_versions(numbers))]

    def rows_of(self, key: str) -> list[StoredRow]:
        return [StoredRow(*[column[at] for column in self._columns]) for at in self.positions.get(key, ())]


class KeyIndex:
    """Remembers, on disk, the hashes of the keys in each chunk that it has read, to pass over that chunk next time."""

    def __init__(self) -> None:
        self._hashes: Spill[NDArray[np.int64]] = Spill()
        self._places: dict[tuple[str, int, int | None], int] = {}

    def current_rows(self, snapshot: Snapshot, keys: Collection[str]) -> NDArray[np.intp]:
        """The numbers of the rows that have one of these keys, and are not superseded."""
        variable, found = snapshot.layout.variables["key"], [np.empty(0, np.intp)]
        wanted = _hashes_of(keys) if variable.chunks > 1 else None
        for index in range(variable.chunks):
            chunk = snapshot.storage.location, index, recorded(variable, "checksums", index)
            if chunk in self._places and wanted is not None and not _meet(wanted, self._hashes[self._places[chunk]]):
                continue
            codes, distinct = factorized(snapshot.chunk("key", index))
            if chunk not in self._places and wanted is not None:
                self._places[chunk] = len(self._hashes)
                self._hashes.extend([_hashes_of(distinct)])
            matching = np.array([key in keys for key in distinct], dtype=bool)
            found.append(index * variable.chunk + np.flatnonzero(matching[codes]))
        return snapshot.latest_of(np.concatenate(found))


def _hashes_of(keys: Collection[str]) -> NDArray[np.int64]:
    return np.sort(np.fromiter(map(hash, keys), np.int64, len(keys)))


def _meet(some: NDArray[np.int64], others: NDArray[np.int64]) -> bool:
    return bool((others.take(np.searchsorted(others, some), mode="clip") == some).any())
