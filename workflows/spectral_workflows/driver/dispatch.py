"""Send tasks to the cluster, and take their results as they come."""

import pickle
import queue
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from distributed import Future, KilledWorker

from spectral_workflows.clusters.base import Cluster
from spectral_workflows.driver.plan import Task
from spectral_workflows.driver.queue import TaskQueue
from spectral_workflows.errors import UsageError
from spectral_workflows.inputs import Dataset, InputSpec
from spectral_workflows.numerics import numerics_version
from spectral_workflows.store.row import Row
from spectral_workflows.tasks.batch import Outcome
from spectral_workflows.tasks.job import Job
from spectral_workflows.tasks.rows import failed_rows
from spectral_workflows.tasks.worker import SweepData, group_of, run_task

# One death proves nothing: a person or the system may have killed the worker.
_MOST_DEATHS = 3
# For a task that is lost before it begins, while no other gets anywhere either.
_MOST_SETBACKS = 10
_DEATH = f"its worker died {_MOST_DEATHS} times while running it: out of memory, or a crash in compiled code"
_INQUIRY_SECONDS = 1.0
# A cell is named once it has run this long, and several times its estimate; and again each time that doubles.
_NAMED_SECONDS, _NAMED_FACTOR = 10.0, 4


@contextmanager
def open_dispatcher(
    cluster: Cluster, tasks: TaskQueue, datasets: Mapping[InputSpec, Dataset], prepare: Callable[[Job], Job]
) -> Iterator["Dispatcher"]:
    """Leaves nothing behind on the cluster, which may be shared and go on running."""
    client = cluster.client
    dispatcher = Dispatcher(cluster, tasks, prepare)
    if datasets:
        client.register_plugin(SweepData(datasets), name=dispatcher.name)
    try:
        yield dispatcher
    finally:
        if client.status == "running":
            dispatcher.cancel()
            if datasets and cluster.outlives_run:  # It would wait for a suspended worker.
                client.unregister_worker_plugin(dispatcher.name)


@dataclass
class _Sent:
    future: "Future[bytes]"
    task: Task
    time_limit: float | None
    since: float = field(default_factory=time.monotonic)
    #: The steps whose rows have come ahead of the task's end, and the reports that brought them.
    received: set[int] = field(default_factory=set)
    reports: set[str] = field(default_factory=set)
    #: By step, the seconds at which it was last named. Step -1 is the whole task.
    named: dict[int, float] = field(default_factory=dict)


class Dispatcher:
    def __init__(self, cluster: Cluster, tasks: TaskQueue, prepare: Callable[[Job], Job]) -> None:
        self.name = f"kernel-spectra-{uuid.uuid4().hex}"
        self._cluster, self._client, self._tasks, self._prepare = cluster, cluster.client, tasks, prepare
        self._numbers = count()
        self._out: dict[str, _Sent] = {}
        self._groups: set[str] = set()
        self._begun: dict[str, float] = {}
        self._setbacks: Counter[Task] = Counter()
        self._arrivals: queue.SimpleQueue[tuple[str, bytes | BaseException]] = queue.SimpleQueue()
        self._next_inquiry = 0.0

    def send(self) -> None:
        """Submit all that may start now."""
        cluster = self._cluster
        if self._client.status != "running":
            raise UsageError("the connection to the Dask scheduler was lost; the same command resumes")
        while taken := self._tasks.take(cluster.slots, cluster.memory if cluster.shares_memory else None):
            task, batch = taken
            number = next(self._numbers)
            key = f"cells-{self.name[-32:]}-{number}"
            batch = replace(batch, jobs=list(map(self._prepare, batch.jobs)))
            arguments = (self.name, str(number), numerics_version(), pickle.dumps(batch))
            future = self._client.submit(run_task, *arguments, key=key, priority=-number)
            self._drop_old_reports(group_of(str(number)))
            self._out[str(number)] = _Sent(future, task, batch.time_limit)
            assert self._client.loop is not None
            self._client.loop.add_callback(self._fetch, str(number), future)

    def receive(self, timeout: float) -> Iterator[list[Row]]:
        """The rows of each cell that has ended. Waits only for the first."""
        yield from self._inquire()
        while True:
            try:
                number, result = self._arrivals.get(timeout=timeout)
            except queue.Empty:
                return
            timeout = 0
            sent = self._out.pop(number)
            self._begun.pop(number, None)
            # A held result would be computed again whenever its worker died.
            sent.future.release()
            if isinstance(result, bytes):
                outcome: Outcome = pickle.loads(result)
                self._tasks.finish(sent.task, outcome.laws)
                yield from self._not_yet_received(sent, outcome.rows)
            else:
                yield from self._after_error(number, sent, result)

    def cancel(self) -> None:
        self._client.cancel([sent.future for sent in self._out.values()])
        self._client.set_metadata(self.name, {})

    async def _fetch(self, number: str, future: "Future[bytes]") -> None:
        """On the client's event loop, so that a result whose worker has gone holds up no other."""
        try:
            self._arrivals.put((number, await future))
        except BaseException as error:
            self._arrivals.put((number, error))

    def _ask(self, kind: str, number: str, *keys: str) -> Any:
        """What a task's worker has told the scheduler: see `run_task`."""
        return self._client.get_metadata([self.name, group_of(number), kind, number, *keys], default=None)

    def _drop_old_reports(self, group: str) -> None:
        """When a new group of tasks begins, of those groups that have ended."""
        if group not in self._groups:
            running = {group, *map(group_of, self._out)}
            for ended in self._groups - running:
                self._client.set_metadata([self.name, ended], {})
            self._groups = running

    def _not_yet_received(self, sent: _Sent, rows: Mapping[int, list[Row]]) -> list[list[Row]]:
        self._setbacks.clear()
        new = [each for step, each in sorted(rows.items()) if each and step not in sent.received]
        sent.received.update(rows)
        return new

    def _early_rows(self, number: str, sent: _Sent) -> Iterator[list[Row]]:
        while pickled := self._ask("rows", number, report := str(len(sent.reports))):
            sent.reports.add(report)
            self._client.set_metadata([self.name, group_of(number), "rows", number, report], None)
            yield from self._not_yet_received(sent, pickle.loads(pickled))

    def _inquire(self) -> Iterator[list[Row]]:
        """Take the rows that have ended beside an overdue cell, and name that cell."""
        now = time.monotonic()
        if now < self._next_inquiry or all(now - sent.since < _INQUIRY_SECONDS for sent in self._out.values()):
            return
        overdue: dict[str, Any] = {}
        for group in set(map(group_of, self._out)):
            overdue |= self._client.get_metadata([self.name, group, "overdue"], default={})
        for number, sent in self._out.items():
            task, running = sent.task, dict(overdue.get(number, {}).get("running", ()))
            patience = max(_NAMED_SECONDS, _NAMED_FACTOR * task.seconds)
            if running and len(task.jobs) > 1:
                yield from self._early_rows(number, sent)
            elif not running and now - sent.since > patience:
                # Compiled code that keeps the GIL lets the worker say nothing. Compiling itself takes up to a minute.
                if number in self._begun or self._ask("begun", number):
                    running = {-1: now - self._begun.setdefault(number, now)}
                patience += 60
            for step, seconds in running.items():
                if seconds > max(patience, 2 * sent.named.get(step, 0)):
                    sent.named[step] = seconds
                    hint = "" if sent.time_limit else "; time_limit= sets a limit"
                    hint += " (or the worker is compiling the solver, as after an install)" * (step == -1)
                    print(f"still running after {seconds:.0f} s: {task.describe(step)}{hint}", file=sys.stderr)
        self._next_inquiry = time.monotonic() + max(_INQUIRY_SECONDS, 10 * (time.monotonic() - now))

    def _after_error(self, number: str, sent: _Sent, error: BaseException) -> Iterator[list[Row]]:
        if isinstance(error, UsageError):
            raise error
        if not isinstance(error, KilledWorker | CancelledError | OSError):
            raise UsageError(f"a worker could not run a task: {type(error).__name__}: {error}") from error
        task, expired = sent.task, dict[int, str]()
        if isinstance(error, KilledWorker):
            yield from self._early_rows(number, sent)
            expired = dict((self._ask("overdue", number) or {}).get("expired", ()))
        left = [job for step, job in enumerate(task.jobs) if step not in sent.received and step not in expired]
        if expired:
            self._setbacks.clear()
            cause = f"it ran for longer than the time_limit of {sent.time_limit:g} s"
            for step, measure in expired.items() if task.jobs else ():
                if again := task.jobs[step].with_failed(measure, cause):
                    left.append(again)
                else:
                    yield failed_rows(task.jobs[step], cause)
            self._tasks.replace(task, [left])
        elif isinstance(error, KilledWorker) and self._cluster.interrupted(error):
            self._retry(task, left)  # A wall time or a cancelled job is no task's fault.
        # Dask also blames the tasks that were only waiting on the worker.
        elif isinstance(error, KilledWorker) and self._ask("begun", number) == error.last_worker.address:
            yield from self._after_death(sent, left)
        else:
            self._setbacks[task] += 1
            if self._setbacks[task] >= _MOST_SETBACKS:
                raise UsageError(
                    f"workers keep failing before they begin a task ({type(error).__name__}): see their logs"
                )
            self._retry(task, left)

    def _retry(self, task: Task, left: list[Job]) -> None:
        if len(left) == len(task.jobs):
            self._tasks.retry(task)
        else:
            self._tasks.replace(task, [left])

    def _after_death(self, sent: _Sent, left: list[Job]) -> Iterator[list[Row]]:
        task = sent.task
        self._setbacks.clear()
        task.deaths += 1
        if len(left) > 1:
            self._tasks.replace(task, [[job] for job in left])  # Each alone, to find the one that kills workers.
        elif task.deaths < _MOST_DEATHS:
            self._retry(task, left)
        else:
            cause = _DEATH + ", or compiled code that ran past the time_limit" * bool(sent.time_limit)
            # A measure may be to blame, so the cell has a last try without any.
            bare = [
                again for job in left if (again := job.with_failed(None, f"with its cell's other measures, {cause}"))
            ]
            self._tasks.replace(task, [bare])
            yield from (failed_rows(job, cause) for job in left if not bare)
