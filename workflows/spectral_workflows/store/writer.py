"""Writing to a store in atomic commits."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from spectral_workflows.errors import UsageError
from spectral_workflows.store.additions import Additions, additions_of, defaults
from spectral_workflows.store.chunks import Tail, checked, read_chunk, recorded, rewritten
from spectral_workflows.store.columns import IDENTITY, Column
from spectral_workflows.store.layout import (
    FORMAT_VERSION,
    ROW_CHUNK,
    ROWS,
    Layout,
    Variable,
    column_variable,
    encode_json,
)
from spectral_workflows.store.location import Location, open_storage
from spectral_workflows.store.lock import hold_lock
from spectral_workflows.store.metadata import BACKUP, CONSOLIDATED, read_layout
from spectral_workflows.store.progress import Finished, finished_in
from spectral_workflows.store.provenance import stamp
from spectral_workflows.store.row import Row
from spectral_workflows.store.snapshot import Snapshot
from spectral_workflows.store.storage.base import Storage, reporting
from spectral_workflows.store.union import gains

GROUP_DOCUMENTS = (".zgroup", ".zattrs")


@contextmanager
def open_writer(location: Location, provenance: Mapping[str, Any]) -> Iterator["Writer"]:
    """Create the store if need be, lock it, and record a new run in it."""
    storage = open_storage(location)
    if read_layout(storage) is None:
        empty = Layout.empty()
        group = {key: encode_json(empty.documents()[key]) for key in GROUP_DOCUMENTS}
        with reporting("create", storage):
            storage.prepare({CONSOLIDATED: empty.consolidated(), **group})
    record = stamp(provenance)
    with hold_lock(storage, record["run"]):
        writer = Writer(storage, record["run"])
        try:
            writer.add_runs([record])
            yield writer
        finally:
            # The copies are a convenience, and the next writer mends them: don't fail a run over them.
            with suppress(UsageError):
                writer.mirror_metadata()


class Writer:
    """The one writer of a store.

    A commit writes and flushes the chunks that gain items, then replaces the metadata. Where it also amends stored
    values, that metadata carries them as `pending`, and only then are their chunks replaced.
    """

    def __init__(self, storage: Storage, run: str) -> None:
        self.run = run
        self._storage = storage
        self._tails: dict[str, Tail] = {}
        self._in_doubt = False
        layout = read_layout(storage) or Layout.empty()
        self._layout = self._with_checksums(replace(layout, attrs={**layout.attrs, "last_run": run}))
        if layout.attrs["format_version"] < FORMAT_VERSION:
            self._migrate()
        # The first write marks the place as a store, and voids any commit that an evicted writer has under way.
        self._publish(self._layout)
        self._write_documents(GROUP_DOCUMENTS)
        #: The store as this writer found it.
        self.found = self.snapshot()

    def snapshot(self) -> Snapshot:
        """The store as of the last commit."""
        if self._in_doubt:
            # A commit was interrupted, and only the storage knows on which side of its deciding step.
            self._tails.clear()
            self._publish(read_layout(self._storage) or self._layout)
        return Snapshot(self._storage, self._layout)

    def finished(self) -> Finished:
        return finished_in(self.snapshot())

    def plan(self, hashes: Iterable[str]) -> None:
        """Record the hashes of the cells that this run sets out to compute."""
        hashes = iter(hashes)
        while cells := list(islice(hashes, ROW_CHUNK)):
            runs = np.array([self.run] * len(cells), dtype=object)
            self.append(Additions(items={"planned_cell": np.array(cells, dtype=object), "planned_run": runs}))

    def add_runs(self, records: Sequence[Mapping[str, Any]]) -> None:
        texts = [json.dumps(record, default=str) for record in records]
        self.append(Additions(items={"provenance": np.array(texts, dtype=object)}))

    def declare(self, columns: Mapping[str, Column]) -> None:
        """Add those that the store lacks. Its rows take their defaults."""
        if new := {
            name: column_variable(name, each) for name, each in columns.items() if name not in self._layout.variables
        }:
            self.append(Additions(new=new))

    def commit(self, rows: Sequence[Row]) -> None:
        """Store all the rows or none. They are on disk when this returns."""
        appended = [row for row in rows if row.builds_on is None]
        building = {row.builds_on: row for row in rows if row.builds_on is not None}
        numbers, amended = sorted(building), {}
        for number, stored in zip(numbers, self.found.rows(numbers), strict=True):
            row = building[number]
            if "key" in row.columns:
                appended.append(row.updated(gains(row, stored, self.found.started)))
            else:
                amended[number] = stored, gains(stored, row, self.found.started)
        self.commit_changes(appended, amended)

    def commit_changes(self, appended: Sequence[Row], amended: Mapping[int, tuple[Row, Row]]) -> None:
        """`amended` has stored rows by number, each with its gains.

        Columns change in place. A ragged array can't, so a row whose arrays change is superseded by a fuller copy.
        """
        rows = [*appended, *(stored.updated(gained) for stored, gained in amended.values() if gained.arrays)]
        in_place = {
            number: replace(gained, columns={"measured": "", "error": ""} | gained.columns).stamped(self.run)
            for number, (_, gained) in amended.items()
            if not gained.arrays
        }
        if rows or in_place:
            rows = [row.stamped(self.run) for row in rows]
            self.append(additions_of(rows, in_place, self.snapshot().layout, self.run))

    def append(self, additions: Additions) -> None:
        before = self.snapshot().layout
        self._in_doubt = True
        self._publish(self._amended(self._extended(before, additions), additions))

    def mirror_metadata(self) -> None:
        """Bring each array's own metadata up to date, for tools that don't read the consolidated copy."""
        self._write_documents(list(self.snapshot().layout.documents()))

    def _extended(self, layout: Layout, additions: Additions) -> Layout:
        """Write the chunks that gain items, which no reader sees yet."""
        variables = additions.new | layout.variables
        touched = [
            name
            for name, variable in variables.items()
            if name in additions.items or name not in layout.variables or (variable.is_column and additions.rows)
        ]

        def chunks() -> Iterator[tuple[str, bytes]]:
            for name in touched:
                variable = variables[name]
                if name not in self._tails or self._tails[name].variable != variable:
                    self._tails[name] = Tail.load(self._storage, name, variable)
                items, blanks = additions.items.get(name, defaults(variable, 0)), 0
                if name == ROWS:  # xarray's coordinate, if a user has saved it.
                    items = np.arange(variable.length, layout.rows + additions.rows)
                elif variable.is_column:
                    blanks = layout.rows + additions.rows - variable.length - len(items)
                yield from self._tails[name].extend(items, self.run, blanks)

        with self._reporting():
            self._storage.write(chunks())
        return layout.with_variables({name: self._tails[name].variable for name in touched})

    def _amended(self, layout: Layout, additions: Additions) -> Layout:
        """With the values that change in place as `pending`, and checksums that count them in."""
        variables: dict[str, Variable] = {}
        for name, (numbers, values) in additions.amended.items():
            variable, pending = layout.variables[name], {}
            indices, places = np.divmod(numbers, variable.chunk)
            for index in np.unique(indices).tolist():
                items = read_chunk(self._storage, name, layout.variables[name], index).copy()
                where, new = places[indices == index], values[indices == index]
                if not np.array_equal(items[where], new):
                    items[where] = new
                    variable = rewritten(variable, index, items, self.run)[0]
                    # As text, since JSON has no NaN.
                    listed = list(map(repr, new.tolist())) if new.dtype.kind == "f" else new.tolist()
                    pending[str(index)] = {"places": where.tolist(), "values": listed}
            if pending:
                variables[name] = variable.with_attrs(amended=1, pending=pending)
        return layout.with_variables(variables)

    def _publish(self, layout: Layout) -> None:
        """Commit, and settle what is pending."""
        if pending := {name: each for name, each in layout.variables.items() if "pending" in each.attrs}:
            self._write_metadata(layout)
            for name, variable in pending.items():
                for index in map(int, variable.attrs["pending"]):
                    items = read_chunk(self._storage, name, variable, index)
                    self._write(f"{name}/{index}", rewritten(variable, index, items, self.run)[1])
            layout = layout.with_variables({name: each.with_attrs("pending") for name, each in pending.items()})
        self._write_metadata(layout)
        self._layout, self._in_doubt = layout, False

    def _with_checksums(self, layout: Layout) -> Layout:
        """Format 1 has none, and nor has a copy that xarray has cut into other chunks."""
        ours = {name: each for name, each in layout.variables.items() if each.ours and each.length}
        if unchecked := {name: each for name, each in ours.items() if recorded(each, "checksums", 0) is None}:
            with reporting("read", self._storage):
                sizes = self._storage.sizes()
            return layout.with_variables(
                {name: checked(self._storage, name, each, sizes) for name, each in unchecked.items()}
            )
        return layout

    def _migrate(self) -> None:
        """Give `_layout` the columns of this format. Nothing shows until it is published."""
        old = Snapshot(self._storage, self._layout)
        new = {name: old.layout.variables[name].emptied() for name in old.derived}
        derived = Additions(items={name: old.variable(name) for name in new}, new=new)
        layout = self._extended(self._layout, derived)
        # Results that a later failure hides from plain xarray.
        hidden = np.intersect1d(old.current, np.flatnonzero(old.frame(IDENTITY).duplicated(keep="last")))
        layout = self._extended(layout, additions_of(old.rows(hidden.tolist()), {}, layout, self.run))
        self._layout = replace(layout, attrs=layout.attrs | {"format_version": FORMAT_VERSION})

    def _write_metadata(self, layout: Layout) -> None:
        content = layout.consolidated()
        self._write(CONSOLIDATED, content)
        self._write(BACKUP, content)

    def _write(self, key: str, content: bytes) -> None:
        with self._reporting():
            self._storage.write([(key, content)])

    def _write_documents(self, keys: Sequence[str]) -> None:
        documents = self._layout.documents()
        with self._reporting():
            self._storage.write((key, encode_json(documents[key])) for key in keys)

    def _reporting(self) -> AbstractContextManager[None]:
        return reporting("write to", self._storage, "; all earlier commits are safe, and the same command resumes")
