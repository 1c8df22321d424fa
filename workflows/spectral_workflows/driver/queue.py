"""Which task may start next. This holds the rules of scheduling, and knows nothing of Dask."""

import heapq
from collections import Counter

from spectral_workflows.driver.cost import law_cost
from spectral_workflows.driver.plan import Plan, Task
from spectral_workflows.grid.cell import LawKey
from spectral_workflows.tasks.batch import Batch, Compute
from spectral_workflows.tasks.job import Job

# Behind a longer task than this, a second would wait while another worker may fall idle.
_SHORT_SECONDS = 1.0
# Past this, a shared law is solved again, which is cheaper than an unbounded driver.
_MOST_HELD_BYTES = 256 * 2**20


class TaskQueue:
    """The tasks that wait, those that are out, and the laws that they share.

    The driver holds shared laws itself, so that no task depends on another worker's memory.
    """

    def __init__(self, plan: Plan, compute: Compute, time_limit: float | None = None) -> None:
        self._compute, self._time_limit = compute, time_limit
        self._later = plan.tasks()
        self._later_count = len(plan)
        self._front: list[Task] = []
        self._out: set[Task] = set()
        #: By the hash of a shared law that has come up, how many tasks still need it.
        self._users: Counter[int] = Counter()
        self._shared: dict[Task, list[LawKey]] = {}
        self._solving: set[LawKey] = set()
        self._held: dict[LawKey, bytes] = {}
        self._held_bytes = 0

    def __len__(self) -> int:
        """How many tasks have not yet ended."""
        return self._later_count + len(self._front) + len(self._out)

    def take(self, slots: int, pool: int | None) -> tuple[Task, Batch] | None:
        """The next task that may start now, on ``slots`` workers that share ``pool`` bytes (None if they don't)."""
        all_short = all(task.seconds < _SHORT_SECONDS for task in self._out)
        if len(self._out) >= (2 * slots if all_short else slots):
            return None
        while self._later_count and len(self._front) < 2 * slots:
            self._later_count -= 1
            self._bring_forward(next(self._later))
        for task in self._front:
            if self._waits(task):
                continue
            if not self._fits(task, slots, pool):
                return None  # Smaller tasks don't overtake it, or it might wait to the end.
            self._front.remove(task)
            self._out.add(task)
            return task, self._batch(task)
        return None

    def finish(self, task: Task, laws: dict[LawKey, bytes]) -> None:
        """``task`` is over, well or not, and sent back ``laws``."""
        self._out.remove(task)
        self._solving.difference_update(task.ahead)
        for key, pickled in laws.items():
            if key not in self._held and self._held_bytes < _MOST_HELD_BYTES:
                self._held[key] = pickled
                self._held_bytes += len(pickled)
        for key in self._shared.pop(task, ()):
            self._users[hash(key)] -= 1
            if self._users[hash(key)] <= 0:
                del self._users[hash(key)]
                self._held_bytes -= len(self._held.pop(key, b""))

    def retry(self, task: Task) -> None:
        self._out.remove(task)
        self._front.insert(0, task)

    def replace(self, task: Task, groups: list[list[Job]]) -> None:
        """`task` is over, and some of its jobs are to run again, in these groups."""
        parts = [
            Task(jobs, task.seconds * len(jobs) / len(task.jobs), task.bytes, deaths=task.deaths)
            for jobs in groups
            if jobs
        ]
        for part in parts:
            self._shared[part] = [key for key in part.laws() if hash(key) in self._users]
            for key in self._shared[part]:
                self._users[hash(key)] += 1
        self.finish(task, {})
        self._front[:0] = parts

    def _bring_forward(self, task: Task) -> None:
        self._users.update(task.shared)
        shared = {key: cell for key, cell in task.laws().items() if hash(key) in task.shared} if task.shared else {}
        self._shared[task] = list(shared)
        # A law of drawn samples is not solved ahead, since drawing them costs more: its first user sends it back.
        ahead = {
            key: cell
            for key, cell in shared.items()
            if key not in self._held and key not in self._solving and not cell.has_own_input_law
        }
        if ahead and self._held_bytes < _MOST_HELD_BYTES:
            self._solving.update(ahead)
            self._front.append(Task(seconds=sum(map(law_cost, ahead)), ahead=ahead))
        self._front.append(task)

    def _waits(self, task: Task) -> bool:
        # One suspect at a time, so that two which share a worker are not both blamed.
        if task.deaths and any(other.deaths for other in self._out):
            return True
        return not self._solving.isdisjoint(self._shared.get(task, ()))

    def _fits(self, task: Task, slots: int, pool: int | None) -> bool:
        """Any ``slots`` of the tasks that are out may be running together."""
        if pool is None or not self._out:
            return True
        return sum(heapq.nlargest(slots, (other.bytes for other in (task, *self._out)))) <= pool

    def _batch(self, task: Task) -> Batch:
        shared = self._shared.get(task, ())
        given = {key: self._held[key] for key in shared if key in self._held}
        wanted = [*task.ahead, *(key for key in shared if key not in given)]
        return Batch(self._compute, task.jobs, list(task.ahead.items()), given, wanted, self._time_limit)
