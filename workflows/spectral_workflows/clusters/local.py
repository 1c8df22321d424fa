"""Worker processes on this machine, on loopback."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec

import dask
import psutil
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Worker

from spectral_workflows.clusters.base import DASK_CONFIG, NO_DASHBOARD, Cluster, thread_variables
from spectral_workflows.clusters.settings import LocalSettings, worker_memory

# Python, Dask, SciPy and the compiled solver, before any cell.
_IDLE_WORKER_BYTES = 400 * 10**6


def share_cores(settings: LocalSettings, cores: int, memory: int, at_once: int | None) -> tuple[int, int]:
    """The number of workers, and the BLAS threads of each."""
    workers = settings.workers or max(1, min(cores // (settings.threads or 1), memory // (2 * _IDLE_WORKER_BYTES)))
    workers = min(workers, at_once or workers)
    return workers, settings.threads or max(1, cores // workers)


@contextmanager
def open_local(settings: LocalSettings, at_once: int | None) -> Iterator[Cluster]:
    memory = worker_memory(settings)
    assert memory is not None
    workers, threads = share_cores(settings, CPU_COUNT, memory, at_once)
    with (
        # Dask's own spawn environment asks for one thread, and for a malloc that faults every big array in afresh.
        dask.config.set({**DASK_CONFIG, "distributed.nanny.pre-spawn-environ": {}}),
        _environment({**thread_variables(threads), "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "6640")}),
        _main_module_hidden(),
        LocalCluster(
            host="127.0.0.1",
            n_workers=workers,
            threads_per_worker=1,
            # The driver shares out one pool, so that a big cell may have more than a worker's equal part.
            memory_limit=0,
            dashboard_address=None,
            scheduler_kwargs=NO_DASHBOARD,
            preload=[__name__],
            silence_logs=logging.CRITICAL,
        ) as processes,
        Client(processes, set_as_default=False) as client,
    ):
        try:
            yield Cluster(client, workers, memory, shares_memory=True)
        finally:
            processes.sync(_stop_workers, processes)


def dask_setup(worker: Worker) -> None:
    """Dask runs this in each worker. Ctrl-C reaches the whole process group, but the driver must collect results first."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


async def _stop_workers(processes: LocalCluster) -> None:
    """Workers hold nothing that is still wanted, and a polite close would wait for their running cells."""
    for nanny in processes.workers.values():
        nanny.close_gracefully()  # No restart.
        if nanny.pid:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(nanny.pid).kill()
    await asyncio.gather(*(nanny.close() for nanny in processes.workers.values()))


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Stop workers from running the user's script again, as they would if it had no ``__main__`` guard.

    multiprocessing leaves alone a main module whose spec is named ``__main__``.
    """
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
