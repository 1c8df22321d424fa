"""Appending to a store in atomic commits."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_workflows.errors import UsageError
from spectral_workflows.store.batch import Batch, batch_of_rows, defaults
from spectral_workflows.store.chunks import Tail
from spectral_workflows.store.layout import CONSOLIDATED, ROWS, Layout, encode_json, read_layout
from spectral_workflows.store.location import Location, open_storage
from spectral_workflows.store.lock import hold_lock
from spectral_workflows.store.progress import Finished, finished_in
from spectral_workflows.store.provenance import stamp
from spectral_workflows.store.row import Row
from spectral_workflows.store.snapshot import Snapshot
from spectral_workflows.store.storage.base import Storage, reporting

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
    """The one writer of a store. A commit writes and flushes chunks, then replaces the consolidated metadata."""

    def __init__(self, storage: Storage, run: str) -> None:
        self.run = run
        self._storage = storage
        self._mark = run[::-1].encode()
        self._tails: dict[str, Tail] = {}
        self._in_doubt = False
        layout = read_layout(storage) or Layout.empty()
        check_appendable(layout, storage.location)
        self._layout = replace(layout, attrs={**layout.attrs, "last_run": run})
        # The first write marks the place as a store, and voids any commit that an evicted writer has under way.
        self._write_metadata(self._layout)
        self._write_documents(GROUP_DOCUMENTS)

    def snapshot(self) -> Snapshot:
        """The store as of the last commit."""
        if self._in_doubt:
            # A commit was interrupted, and only the storage knows on which side of its last step.
            self._layout = read_layout(self._storage) or self._layout
            self._tails.clear()
            self._in_doubt = False
        return Snapshot(self._storage, self._layout)

    def finished(self) -> Finished:
        return finished_in(self.snapshot())

    def plan(self, cells: Sequence[str]) -> None:
        """Record the hashes of the cells that this run sets out to compute."""
        if cells:
            runs = np.array([self.run] * len(cells), dtype=object)
            self.append(Batch(items={"planned_cell": np.array(cells, dtype=object), "planned_run": runs}))

    def add_runs(self, records: Sequence[Mapping[str, Any]], plan: Mapping[str, NDArray[Any]] | None = None) -> None:
        texts = [json.dumps(record, default=str) for record in records]
        self.append(Batch(items={"provenance": np.array(texts, dtype=object), **(plan or {})}))

    def commit(self, rows: Sequence[Row]) -> None:
        """Append all the rows or none. They are on disk when this returns."""
        if rows:
            self.append(batch_of_rows(rows, self.snapshot().layout, self.run))

    def append(self, batch: Batch) -> None:
        before = self.snapshot().layout
        self._in_doubt = True
        with self._reporting():
            self._storage.write(self._chunks(batch, before))
        extended = {name: tail.variable for name, tail in self._tails.items()}
        after = replace(before, variables=before.variables | extended)
        self._write_metadata(after)
        self._layout = after
        self._in_doubt = False

    def mirror_metadata(self) -> None:
        """Bring each array's own metadata up to date, for tools that don't read the consolidated copy."""
        self._write_documents(list(self.snapshot().layout.documents()))

    def _chunks(self, batch: Batch, layout: Layout) -> Iterator[tuple[str, bytes]]:
        for name, variable in (batch.new | layout.variables).items():
            is_column = variable.dimensions == [ROWS]
            if name not in batch.items and not (is_column and batch.rows):
                continue
            items = batch.items[name] if name in batch.items else defaults(variable, batch.rows)
            if is_column and name not in layout.variables:
                items = np.concatenate([defaults(variable, layout.rows), items])
            if name not in self._tails:
                self._tails[name] = Tail.load(self._storage, name, variable)
            yield from self._tails[name].extend(items, self._mark)

    def _write_metadata(self, layout: Layout) -> None:
        with self._reporting():
            self._storage.write([(CONSOLIDATED, layout.consolidated())])

    def _write_documents(self, keys: Sequence[str]) -> None:
        documents = self._layout.documents()
        with self._reporting():
            self._storage.write((key, encode_json(documents[key])) for key in keys)

    def _reporting(self) -> AbstractContextManager[None]:
        return reporting("write to", self._storage, "; all earlier commits are safe, and the same command resumes")


def check_appendable(layout: Layout, location: str) -> None:
    """Refuse a store to which another tool has added something that we can't extend row by row."""
    for name, variable in layout.variables.items():
        if ROWS not in variable.dimensions:
            continue
        plain = variable.dtype.kind in "biufU" or variable.zarray["filters"] == [{"id": "vlen-utf8"}]
        if name == ROWS or variable.zarray["shape"] != [layout.rows] or not plain:
            raise UsageError(f"can't append to {location}: its variable {name} is not a column of numbers or text")
