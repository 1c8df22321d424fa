"""Gather finished rows, and commit them often enough that little is ever at risk."""

import time
from collections.abc import Sequence

from spectral_workflows.store import Row, Writer

_COMMIT_SECONDS = 1.0
_MOST_PENDING_BYTES = 32 * 2**20
_ROW_BYTES = 2000  # Its columns, as Python objects.
# On slow storage, wait this many times as long as the last commit took.
_REST_FACTOR = 10


class Ledger:
    def __init__(self, writer: Writer, sweep: str) -> None:
        self._writer, self._sweep = writer, sweep
        self._pending: list[Row] = []
        self._pending_bytes = 0
        self._due = time.monotonic() + _COMMIT_SECONDS
        #: Counts of cells.
        self.computed = self.failed = 0

    def add(self, rows: Sequence[Row]) -> None:
        """``rows`` holds whole cells, so that a commit never splits one."""
        for row in rows:
            row.columns["sweep"] = self._sweep
        failed = {row.columns["key"]: "error" in row.columns for row in rows}
        self.failed += sum(failed.values())
        self.computed += len(failed) - sum(failed.values())
        self._pending += rows
        # Rows that share a law share its arrays, but a commit writes them out for each.
        self._pending_bytes += sum(_ROW_BYTES + sum(array.nbytes for array in row.arrays.values()) for row in rows)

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
