"""Tells a worker that crashed from one that was taken away, by asking its nanny.

A nanny outlives a worker that a cell has killed, but not the end of its job or of its worker's lifetime.
"""

import asyncio
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.comm.core import connect
from distributed.core import send_recv
from distributed.protocol.pickle import dumps

_ANSWER_SECONDS = 2
# A batch system signals a job's processes one by one, so a nanny can outlive its worker for a moment.
_SIGNAL_SECONDS = 0.5


class Nannies(SchedulerPlugin):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._addresses: dict[str, str] = {}
        self._inquests: dict[str, asyncio.Task[bool]] = {}

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._addresses[worker] = scheduler.workers[worker].nanny or ""

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        # Begun at once, so that the driver waits once and not for each of a hundred workers lost together.
        self._inquests[worker] = asyncio.create_task(self.survives(self._addresses.pop(worker), _SIGNAL_SECONDS))

    async def was_taken_away(self, worker: str) -> bool:
        return not await self._inquests[worker]

    async def survives(self, nanny: str, delay: float = 0) -> bool:
        await asyncio.sleep(delay)
        try:
            return await asyncio.wait_for(self._is_running(nanny), _ANSWER_SECONDS)
        except OSError:  # Time-outs and closed connections too.
            return False

    async def _is_running(self, nanny: str) -> bool:
        comm = await connect(nanny, **self._scheduler.connection_args)
        try:
            question = dumps(lambda dask_worker: dask_worker.status.name == "running")
            return bool((await send_recv(comm, op="run", function=question)).get("result"))
        finally:
            comm.abort()
