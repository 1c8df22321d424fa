"""How our worker processes start. Run as a module, this is ``dask worker`` with our configuration."""

import logging
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec

import dask
from distributed import Worker

from spectral_workflows.clusters.base import DASK_CONFIG, thread_variables

#: Pass this as a worker's ``preload``.
PRELOAD = "spectral_workflows.clusters.worker"


def dask_setup(worker: Worker) -> None:
    # Ctrl-C reaches the whole process group, but the driver must collect results before its workers go.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A worker's own silence ends before its last message.
    logging.getLogger("distributed").setLevel(logging.ERROR)


def dask_teardown(worker: Worker) -> None:
    """Dask would wait 30 s for the thread of a running cell, whose result can no longer be sent."""
    worker.executors.pop("default", None)


@contextmanager
def spawning_workers(threads: int) -> Iterator[None]:
    """Set what a worker process inherits from this one, for as long as a nanny may start or restart it."""
    variables = {**thread_variables(threads), "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "6640")}
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    # With this name, multiprocessing doesn't run the user's script again in each worker, so it needs no main guard.
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        with environment(variables), dask.config.set(DASK_CONFIG):
            yield
    finally:
        main.__spec__ = spec


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


if __name__ == "__main__":
    from distributed.cli.dask_worker import main as dask_worker

    with dask.config.set(DASK_CONFIG):
        dask_worker()
