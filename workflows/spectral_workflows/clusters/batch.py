"""A scheduler in the driver's process, with workers in the jobs of a batch system."""

import asyncio
import logging
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Client, KilledWorker, Scheduler, Security, SpecCluster

from spectral_workflows.clusters.base import DASK_CONFIG, NO_DASHBOARD, Cluster
from spectral_workflows.clusters.interfaces import choose_interface, uses_tls
from spectral_workflows.clusters.jobs import CERTIFICATE_FILE, KEY_FILE, example_script
from spectral_workflows.clusters.memory import worker_memory
from spectral_workflows.clusters.nannies import NannyMonitor
from spectral_workflows.clusters.scaling import JobScaler
from spectral_workflows.clusters.settings import BatchSettings
from spectral_workflows.errors import UsageError


class BatchCluster(Cluster):
    def __init__(self, client: Client, settings: BatchSettings, host: Any, folder: Path) -> None:
        super().__init__(client, settings.jobs * settings.workers, worker_memory(settings))
        self._nannies = NannyMonitor(host.scheduler)
        self._scaler = JobScaler(settings, host.scheduler, self._nannies, folder)
        self._loop = host.loop.asyncio_loop
        self._scaling = asyncio.run_coroutine_threadsafe(self._scaler.run(), self._loop)

    def poll(self, tasks_left: int) -> str:
        self._scaler.tasks_left = tasks_left
        if self._scaling.done():
            self._scaling.result()
        return self._scaler.waiting_for

    def interrupted(self, death: KilledWorker) -> bool:
        asking = self._nannies.was_interrupted(death.last_worker.address)
        return asyncio.run_coroutine_threadsafe(asking, self._loop).result()

    def cancel_jobs(self) -> None:
        asyncio.run_coroutine_threadsafe(self._scaler.stop(), self._loop)
        wait([self._scaling])


@contextmanager
def open_batch(settings: BatchSettings) -> Iterator[Cluster]:
    example_script(settings)  # Refuses bad options before anything is created.
    _, address = choose_interface(settings)
    tls = uses_tls(settings, address)
    folder = run_folder(settings.directory)
    with _credentials(folder, tls) as security, dask.config.set(DASK_CONFIG):
        options = {"host": address, "port": 0, "protocol": "tls" if tls else "tcp", "security": security}
        spec = {"cls": Scheduler, "options": {**options, **NO_DASHBOARD}}
        with (
            SpecCluster(scheduler=spec, security=security, silence_logs=logging.CRITICAL) as host,
            Client(host, set_as_default=False) as client,
        ):
            cluster = BatchCluster(client, settings, host, folder)
            try:
                yield cluster
            finally:
                cluster.cancel_jobs()


def run_folder(directory: Path) -> Path:
    """A new folder for this run's logs and key, which only its owner can enter."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=directory))
    except OSError as error:
        raise UsageError(f"cluster.directory {directory} can't be written to: {error.strerror}") from None


@contextmanager
def _credentials(folder: Path, tls: bool) -> Iterator[Security]:
    """A key made for this run, which workers read from ``folder`` and which is deleted at the end."""
    if not tls:
        yield Security()
        return
    security = Security.temporary()
    files = {folder / CERTIFICATE_FILE: security.tls_worker_cert, folder / KEY_FILE: security.tls_worker_key}
    try:
        for path, text in files.items():
            path.touch(mode=0o600)
            path.write_text(text)
        yield security
    finally:
        for path in files:
            path.unlink(missing_ok=True)
