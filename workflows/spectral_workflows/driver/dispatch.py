"""Send tasks to the cluster, and take their results as they come."""

import pickle
import queue
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import count

from distributed import Future, KilledWorker

import spectral_core
from spectral_workflows.clusters.base import Cluster
from spectral_workflows.driver.line import Line
from spectral_workflows.driver.plan import Task
from spectral_workflows.errors import UsageError
from spectral_workflows.inputs import Dataset, InputSpec
from spectral_workflows.store.row import Row
from spectral_workflows.tasks.batch import Outcome
from spectral_workflows.tasks.rows import failed_rows
from spectral_workflows.tasks.worker import SweepData, run_task

# One death proves nothing: a person or the system may have killed the worker.
_STRIKES = 3
# For a task that is lost before it begins, while no other gets anywhere either.
_MOST_SETBACKS = 10
_DEATH = f"its worker died {_STRIKES} times while running it: out of memory, or a crash in compiled code"


@contextmanager
def open_dispatcher(cluster: Cluster, line: Line, datasets: Mapping[InputSpec, Dataset]) -> Iterator["Dispatcher"]:
    """Leaves nothing behind on the cluster, which may be shared and go on running."""
    client = cluster.client
    dispatcher = Dispatcher(cluster, line)
    if datasets:
        client.register_plugin(SweepData(datasets), name=dispatcher.name)
    try:
        yield dispatcher
    finally:
        if client.status == "running":
            dispatcher.cancel()
            if datasets:
                client.unregister_worker_plugin(dispatcher.name)


class Dispatcher:
    def __init__(self, cluster: Cluster, line: Line) -> None:
        self.name = f"kernel-spectra-{uuid.uuid4().hex}"
        self._cluster, self._client, self._line = cluster, cluster.client, line
        self._numbers = count()
        self._out: dict[str, tuple[Future[bytes], Task]] = {}
        self._setbacks: Counter[Task] = Counter()
        self._arrivals: queue.SimpleQueue[tuple[str, bytes | BaseException]] = queue.SimpleQueue()

    def send(self) -> None:
        """Submit all that may start now."""
        cluster = self._cluster
        if self._client.status != "running":
            raise UsageError("the connection to the Dask scheduler was lost; the same command resumes")
        while taken := self._line.take(cluster.slots, cluster.memory if cluster.shares_memory else None):
            task, batch = taken
            number = next(self._numbers)
            key = f"cells-{self.name[-32:]}-{number}"
            arguments = (self.name, str(number), spectral_core.NUMERICS_VERSION, pickle.dumps(batch))
            future = self._client.submit(run_task, *arguments, key=key, priority=-number)
            self._out[str(number)] = future, task
            assert self._client.loop is not None
            self._client.loop.add_callback(self._fetch, str(number), future)

    def receive(self, timeout: float) -> Iterator[list[Row]]:
        """The rows of each task that has ended. Waits only for the first."""
        while True:
            try:
                number, result = self._arrivals.get(timeout=timeout)
            except queue.Empty:
                return
            timeout = 0
            future, task = self._out.pop(number)
            # A held result would be computed again whenever its worker died.
            future.release()
            if isinstance(result, bytes):
                self._setbacks.clear()
                outcome: Outcome = pickle.loads(result)
                self._line.finish(task, outcome.laws)
                yield outcome.rows
            else:
                yield self._after_error(number, task, result)

    def cancel(self) -> None:
        self._client.cancel([future for future, _ in self._out.values()])
        self._client.set_metadata(self.name, {})

    async def _fetch(self, number: str, future: "Future[bytes]") -> None:
        """On the client's event loop, so that a result whose worker has gone holds up no other."""
        try:
            self._arrivals.put((number, await future))
        except BaseException as error:
            self._arrivals.put((number, error))

    def _after_error(self, number: str, task: Task, error: BaseException) -> list[Row]:
        if isinstance(error, UsageError):
            raise error
        if not isinstance(error, KilledWorker | CancelledError | OSError):
            raise UsageError(f"a worker could not run a task: {type(error).__name__}: {error}") from error
        if isinstance(error, KilledWorker) and self._cluster.interrupted(error):
            pass  # A wall time or a cancelled job is no task's fault.
        elif isinstance(error, KilledWorker) and self._had_begun(number, error):
            return self._strike(task)
        else:
            self._setbacks[task] += 1
            if self._setbacks[task] >= _MOST_SETBACKS:
                raise UsageError(
                    f"workers keep failing before they begin a task ({type(error).__name__}): see their logs"
                )
        self._line.retry(task)
        return []

    def _had_begun(self, number: str, death: KilledWorker) -> bool:
        """Dask also blames the tasks that were only waiting on the worker."""
        return bool(self._client.get_metadata([self.name, number], default=None) == death.last_worker.address)

    def _strike(self, task: Task) -> list[Row]:
        self._setbacks.clear()
        task.strikes += 1
        if len(task.jobs) > 1:
            self._line.split(task)
        elif task.strikes < _STRIKES:
            self._line.retry(task)
        else:
            self._line.finish(task, {})
            return [row for job in task.jobs for row in failed_rows(job, _DEATH)]
        return []
