"""What the driver sees of any cluster."""

from typing import Any

from distributed import Client, KilledWorker

from spectral_workflows.clusters.memory import KILLED_AT

# For the schedulers and workers that we start.
DASK_CONFIG: dict[str, Any] = {
    # The driver decides whether a dead worker was a cell's fault, so it must hear of every death.
    "distributed.scheduler.allowed-failures": 0,
    # A long compiled call can hold the GIL, and so the heartbeat. nannies.py finds those that have stopped.
    "distributed.scheduler.worker-ttl": None,
    # Soon after a death Dask would drop the worker for good, if it happened to be restarting again just then.
    "distributed.deploy.lost-worker-timeout": "3650d",
    # Dask always opens an HTTP port, outside its TLS: serve nothing on it.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask's own spawn environment asks for one thread, and for a malloc that faults every big array in afresh.
    "distributed.nanny.pre-spawn-environ": {},
    # A worker's memory is its running cell's: there is nothing to spill, and a pause might never end.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": KILLED_AT,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "1d",
    # These feed only the dashboard, and would wake each process fifty times a second.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1TB",
}
NO_DASHBOARD: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


def thread_variables(threads: int) -> dict[str, str]:
    """The environment that sizes the thread pools of BLAS and Numba. It must be set before they load."""
    libraries = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "BLIS_NUM", "VECLIB_MAXIMUM", "NUMBA_NUM")
    return {f"{library}_THREADS": str(threads) for library in libraries}


class Cluster:
    """An open cluster."""

    #: Whether its workers go on after the run, so that what the run gave them must be taken back.
    outlives_run = False

    def __init__(self, client: Client, slots: int, memory: int | None, *, shares_memory: bool = False) -> None:
        self.client = client
        #: The most tasks that can run at once, counting workers that are yet to start.
        self.slots = slots
        #: The most bytes that one task may use, if known.
        self.memory = memory
        #: Whether ``memory`` also limits the sum over running tasks.
        self.shares_memory = shares_memory

    def poll(self, tasks_left: int) -> str:
        """Scale the cluster to the tasks that are left, and say what it is waiting for ("" if nothing).

        Call it often. Raises UsageError when waiting is of no use.
        """
        return ""

    def interrupted(self, death: KilledWorker) -> bool:
        """Whether the worker was taken away from outside, so that its task is not to blame."""
        return False
