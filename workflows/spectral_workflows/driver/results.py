"""Gather finished rows, count them, and commit them often enough that little is ever at risk."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from spectral_workflows.store.additions import taken_names
from spectral_workflows.store.layout import ragged_variables
from spectral_workflows.store.row import Row
from spectral_workflows.store.writer import Writer

_COMMIT_SECONDS = 1.0
_MOST_PENDING_BYTES = 32 * 2**20
_ROW_BYTES = 2000  # Its columns, as Python objects.
# On slow storage, wait this many times as long as the last commit took.
_REST_FACTOR = 10


@dataclass
class Tally:
    #: How many cells the grid, or the shard, has.
    cells: int = 0
    #: Counts of cells. One whose measure failed counts as failed.
    computed: int = 0
    failed: int = 0
    #: Those of the computed that only gained measures.
    measured: int = 0
    #: Counts of rows, by a plain measure's name and "measured", "without a value" or "failed".
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)


class ResultBuffer:
    def __init__(self, writer: Writer, sweep: str) -> None:
        self._writer, self._sweep = writer, sweep
        self._pending: list[Row] = []
        self._pending_bytes = 0
        self._due = time.monotonic() + _COMMIT_SECONDS
        self.tally = Tally()
        layout = writer.snapshot().layout
        self._taken = taken_names(layout.variables)
        self._owners = {name: (each.measure, name in layout.arrays) for name, each in layout.described.items()}

    def add(self, rows: Sequence[Row]) -> None:
        """`rows` are those of one cell, so that a commit never splits it."""
        rows = [self._without_clashes(row) if row.records else row for row in rows]
        failed = new = False
        for row in rows:
            if "key" in row.columns:
                row.columns["sweep"], new = self._sweep, True
            failed |= "error" in row.columns
            for name, record in row.records.items():
                failed |= bool(record.error)
                if record.identity:
                    outcome = "failed" if record.error else "measured" if row.outputs_of(name) else "without a value"
                    self.tally.outcomes[name, outcome] += 1
            # Rows that share a law share its arrays, but a commit writes them out for each.
            self._pending_bytes += _ROW_BYTES + sum(array.nbytes for array in row.arrays.values())
            if row.arrays and "key" not in row.columns:
                self._pending_bytes += self._writer.found.array_bytes(row.builds_on or 0)
        self.tally.failed += failed
        self.tally.computed += not failed
        self.tally.measured += not (failed or new)
        self._pending += rows

    def commit_if_due(self) -> None:
        if time.monotonic() >= self._due or self._pending_bytes >= _MOST_PENDING_BYTES:
            self.commit()

    def commit(self) -> None:
        if not self._pending:
            return
        # Taken first: rows that could not be written are not tried again on the way out.
        rows, self._pending, self._pending_bytes = self._pending, [], 0
        started = time.monotonic()
        self._writer.commit(rows)
        ended = time.monotonic()
        self._due = ended + max(_COMMIT_SECONDS, _REST_FACTOR * (ended - started))

    def _without_clashes(self, row: Row) -> Row:
        """A measure fails where it gives a name that holds something else. Only the one writer can tell."""
        for name, column in row.described.items():
            if not column.measure or row.records[column.measure].error:
                continue
            owner = column.measure, name in row.arrays
            if name not in self._owners:
                names = taken_names(ragged_variables(name, column)) - {"spectrum"} if owner[1] else {name.lower()}
                if self._taken.isdisjoint(names):
                    self._taken |= names
                    self._owners[name] = owner
            if (holder := self._owners.get(name)) != owner:
                holds = (
                    "other results" if holder is None or holder[0] != owner[0] else "arrays" if holder[1] else "numbers"
                )
                record = row.records[column.measure]._replace(
                    at=(), error=f"the store's {name} holds {holds}; set column:NAME"
                )
                dropped = row.outputs_of(column.measure)
                row = replace(
                    row,
                    columns={key: value for key, value in row.columns.items() if key not in dropped},
                    arrays={key: value for key, value in row.arrays.items() if key not in dropped},
                    records={**row.records, column.measure: record},
                )
        return row
