"""Run a batch's steps so that one which hangs is named, holds up no other, and can be stopped."""

import faulthandler
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from operator import length_hint
from typing import Any, NamedTuple

from numba.core import event

from spectral_workflows.store.row import Row

_TICK_SECONDS = 0.5
# A step that shares its batch is expected to take well under a second.
_OVERDUE_SECONDS = 3.0
_MOST_THREADS = 8


class Report(NamedTuple):
    """The state of a batch that has an overdue step."""

    #: Seconds so far, by step.
    running: dict[int, float]
    #: The steps that have ended since the last report.
    rows: dict[int, list[Row]]
    #: Those that have run past the time limit, each with its thread. If there are any, the worker's process now ends.
    expired: dict[int, int]


class _Compiling(event.Listener):
    """Numba compiles once for each install, which is no cell's own time."""

    depth = 0

    def on_start(self, _: Any) -> None:
        self.depth += 1

    def on_end(self, _: Any) -> None:
        self.depth -= 1


_compiling = _Compiling()
event.register("numba:compiler_lock", _compiling)


class WatchedSteps:
    def __init__(
        self,
        steps: int,
        run_step: Callable[[int], list[Row]],
        report: Callable[[Report], None],
        time_limit: float | None,
    ) -> None:
        self._waiting, self._run_step, self._report, self._limit = iter(range(steps)), run_step, report, time_limit
        self._thread_of: dict[int, int] = {}
        self._ended: dict[int, list[Row]] = {}
        self._threads: list[threading.Thread] = []
        self._over = threading.Event()

    def run(self) -> dict[int, list[Row]]:
        """Each step's rows."""
        watcher = threading.Thread(target=self._watch, daemon=True)
        watcher.start()
        try:
            self._work()
            for thread in self._threads:  # The list may grow meanwhile.
                thread.join()
        finally:
            self._over.set()
            watcher.join()
        for thread in self._threads:
            thread.join()
        return self._ended

    def _work(self) -> None:
        for step in self._waiting:
            self._thread_of[step] = threading.get_ident()
            self._ended[step] = self._run_step(step)

    def _watch(self) -> None:
        reported: set[int] = set()
        running: dict[int, float] = {}
        clock, used = time.monotonic(), time.process_time()
        while not self._over.is_set():
            if self._limit:
                # Compiled code that keeps the GIL would stop this thread too. This timer needs none.
                faulthandler.dump_traceback_later(
                    self._limit + 2 * _OVERDUE_SECONDS, exit=True, file=sys.__stderr__ or 2
                )
            self._over.wait(_TICK_SECONDS)
            # A long tick in which nothing was computed is a suspension, which is no cell's own time.
            elapsed = min(time.monotonic() - clock, 2 * _TICK_SECONDS + time.process_time() - used)
            clock, used = time.monotonic(), time.process_time()
            ended = dict(self._ended)
            # A step's time starts at the first tick that sees it, so none is charged for the one before.
            counted = 0.0 if _compiling.depth else elapsed
            begun = {step: thread for step, thread in self._thread_of.copy().items() if step not in ended}
            running = {step: running.get(step, -counted) + counted for step in begun}
            expired = {step: begun[step] for step in begun if self._limit and running[step] > self._limit}
            if expired or max(running.values(), default=0) > _OVERDUE_SECONDS:
                with suppress(OSError):  # The driver has gone, or will hear at the next tick.
                    self._report(Report(running, {step: ended[step] for step in ended.keys() - reported}, expired))
                    reported |= ended.keys()
                if expired:
                    os._exit(1)  # Nothing else stops any code. The worker's nanny starts another.
                if min(running.values()) > _OVERDUE_SECONDS and len(running) < _MOST_THREADS and self._has_waiting():
                    thread = threading.Thread(target=self._work, daemon=True)
                    thread.start()
                    self._threads.append(thread)
        if self._limit:
            faulthandler.cancel_dump_traceback_later()

    def _has_waiting(self) -> bool:
        return length_hint(self._waiting) > 0
