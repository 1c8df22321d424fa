"""Finding damage in a store, and reading what is intact."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_workflows.store.additions import defaults
from spectral_workflows.store.chunks import intact_items, recorded
from spectral_workflows.store.layout import ROWS, Layout, count_name
from spectral_workflows.store.location import Location, open_storage
from spectral_workflows.store.metadata import CONSOLIDATED, documents_in, layout_from_copies
from spectral_workflows.store.row import Row, decode_records
from spectral_workflows.store.snapshot import Snapshot
from spectral_workflows.store.storage.base import DamageError, Storage, reporting


def check_quickly(snapshot: Snapshot) -> None:
    """Raise for a chunk that is missing or out of date. Only those whose size is not the recorded one are read."""
    with reporting("read", snapshot.storage):
        sizes = snapshot.storage.sizes()
    for name, variable in snapshot.layout.variables.items():
        for index in range(variable.chunks) if variable.ours and name not in snapshot.derived else ():
            size = sizes.get(f"{name}/{index}")
            if size is None or recorded(variable, "sizes", index) not in (None, size):
                snapshot.chunk(name, index)


class Salvage(Snapshot):
    """A store less what is damaged. Making one reads and checks every chunk.

    A row is kept if all that the cell itself gave is intact. It forgets any measure of which a part is lost.
    """

    def __init__(self, storage: Storage, layout: Layout) -> None:
        self.problems: list[str] = []
        self._lost: dict[tuple[str, int], range] = {}
        kept = {name: each for name, each in layout.variables.items() if each.is_column or ROWS not in each.dimensions}
        super().__init__(storage, Layout(layout.attrs, kept))
        for name, variable in self.layout.variables.items():
            for index in (
                range(variable.chunks) if name not in self.derived and (variable.ours or variable.is_column) else ()
            ):
                self.chunk(name, index)
        self._intact = np.ones(self.layout.rows, dtype=bool)
        forgetting: dict[str, NDArray[np.bool_]] = {}
        for name, column in self.layout.described.items():
            lost = self._rows_lacking(name)
            if column.measure:
                forgetting[column.measure] = forgetting.get(column.measure, False) | lost
            elif self.layout.variables[name].ours and name != "measured":
                self._intact &= ~lost
        unrecorded = self._rows_lacking("measured")
        # An error of a row that is ok repeats its records, and nothing could clear it without them.
        self.variable("error")[unrecorded & (self.variable("status") == "ok")] = ""
        for measure, lost in forgetting.items():
            self._forget(measure, lost | unrecorded)

    @classmethod
    def open(cls, location: Location) -> "Salvage":
        storage = open_storage(location)
        try:
            salvage = cls(storage, Snapshot.last_layout(storage))
        except DamageError:
            if (layout := layout_from_copies(storage)) is None:
                raise
            salvage = cls(storage, layout)
        with reporting("read", storage):
            if not documents_in(storage.read(CONSOLIDATED)):
                salvage.problems.insert(0, f"{CONSOLIDATED} is missing or can't be read")
        return salvage

    @cached_property
    def current(self) -> NDArray[np.intp]:
        return self.latest_of(np.flatnonzero(self._intact))

    @property
    def rows_lost(self) -> int:
        """Superseded rows count too, since damage may hide which those are."""
        return int((~self._intact).sum())

    def chunk(self, name: str, index: int) -> NDArray[Any]:
        try:
            return super().chunk(name, index)
        except DamageError as damage:
            variable, start = self.layout.variables[name], index * self.layout.variables[name].chunk
            items = defaults(variable, min(variable.chunk, variable.length - start))
            intact = intact_items(self.storage, name, variable, index)
            items[: len(intact)] = intact
            self._lost[name, index] = range(start + len(intact), start + len(items))
            if damage.problem not in self.problems:
                self.problems.append(damage.problem)
            return items

    def offsets(self, name: str) -> NDArray[np.int64]:
        """Past counts that are lost, they are found from the array's end."""
        if name not in self._offsets:
            offsets = np.concatenate([[0], np.cumsum(self.variable(count_name(name)))])
            if lost := self._ranges(count_name(name)):
                offsets[lost[-1].stop :] += self.layout.variables[name].length - offsets[-1]
            elif offsets[-1] != self.layout.variables[name].length:
                self.problems.append(f"{count_name(name)} doesn't add up to the length of {name}")
                self._lost[count_name(name), 0], offsets = range(self.layout.rows), np.zeros_like(offsets)
            self._offsets[name] = offsets
        return self._offsets[name]

    def span(self, name: str, row: int) -> list[int]:
        return list(self.offsets(name)[row : row + 2].tolist())

    def _ranges(self, name: str) -> list[range]:
        return [self._lost[key] for key in sorted(self._lost) if key[0] == name]

    def _rows_lacking(self, name: str) -> NDArray[np.bool_]:
        lacking = np.zeros(self.layout.rows, dtype=bool)
        if name not in self.layout.arrays:
            for lost in self._ranges(name):
                lacking[lost.start : lost.stop] = True
            return lacking
        starts, stops = self.offsets(name)[:-1], self.offsets(name)[1:]
        for lost in self._ranges(name):
            lacking |= (starts < lost.stop) & (stops > np.maximum(starts, lost.start))
        if counts := self._ranges(count_name(name)):
            lacking[counts[0].start : counts[-1].stop] = True
        return lacking

    def _forget(self, measure: str, rows: NDArray[np.bool_]) -> None:
        if not rows.any():
            return
        for name, column in self.layout.described.items():
            if column.measure == measure:
                stored = count_name(name) if name in self.layout.arrays else name
                self.variable(stored)[rows] = self.layout.variables[stored].default
        measured, errors = self.variable("measured"), self.variable("error")
        for row in np.flatnonzero(rows & (measured != "")):
            others = {name: each for name, each in decode_records(measured[row]).items() if name != measure}
            columns = Row({}, {}, others).stamped("").columns
            measured[row], errors[row] = columns.get("measured", ""), columns.get("error", "")
