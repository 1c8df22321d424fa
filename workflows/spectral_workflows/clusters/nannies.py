"""Tells a worker that crashed from one whose job ended, by asking its nanny.

A nanny outlives a worker that a cell has killed, but not the end of its job or of its worker's lifetime.
"""

import asyncio
from typing import Any

import cloudpickle
from distributed import Scheduler, SchedulerPlugin, connect

_ANSWER_SECONDS = 2
# A batch system signals a job's processes one by one, so a nanny can outlive its worker for a moment.
_SIGNAL_SECONDS = 0.5


class NannyMonitor(SchedulerPlugin):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._addresses: dict[str, str] = {}
        self._alive_after_removal: dict[str, asyncio.Task[bool]] = {}

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._addresses[worker] = scheduler.workers[worker].nanny or ""

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        # Begun at once, so that the driver waits once and not for each of a hundred workers lost together.
        asking = self.is_alive(self._addresses.pop(worker), _SIGNAL_SECONDS)
        self._alive_after_removal[worker] = asyncio.create_task(asking)

    async def was_interrupted(self, worker: str) -> bool:
        return not await self._alive_after_removal[worker]

    async def is_alive(self, nanny: str, delay: float = 0) -> bool:
        await asyncio.sleep(delay)
        try:
            return await asyncio.wait_for(self._is_running(nanny), _ANSWER_SECONDS)
        except OSError:  # Time-outs and closed connections too.
            return False

    async def _is_running(self, nanny: str) -> bool:
        comm = await connect(nanny, **self._scheduler.connection_args)
        try:
            question = cloudpickle.dumps(lambda dask_worker: dask_worker.status.name == "running")
            await comm.write({"op": "run", "function": question, "reply": True})
            return bool((await comm.read()).get("result"))
        finally:
            comm.abort()
