"""Local workers as forks of one process that has done their imports, which take each of them seconds.

That process is multiprocessing's fork server. It starts afresh and runs no cell, so a worker inherits nothing of the
driver or of another worker.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import forkserver
from typing import Any

import dask
from distributed.utils import get_mp_context

from spectral_workflows import own_process
from spectral_workflows.clusters.worker import PRELOAD, environment

_SERVER: Any = forkserver._forkserver
_METHOD = "distributed.worker.multiprocessing-method"


@contextmanager
def forking_workers() -> Iterator[None]:
    """Enter it once the workers' environment is set. Where there can be no server, they are spawned as usual."""
    if not _start_server():
        yield
        return
    # Each worker gets back the driver's values. Python takes an empty one as unset.
    restored = {f"distributed.nanny.environ.{name}": "" for name in ("PYTHONPATH", "PYTHONSAFEPATH")}
    try:
        with dask.config.set({_METHOD: "forkserver", **restored}):
            yield
    finally:
        # Left to itself, it would wait for any process that a user's measure has forked.
        if _SERVER._forkserver_pid:
            os.kill(_SERVER._forkserver_pid, signal.SIGKILL)
        with suppress(FileNotFoundError):  # Its socket, if the temporary folder was cleaned.
            _SERVER._stop()


def _start_server() -> bool:
    # A process has only one server, which a caller may need. macOS's own libraries don't survive a fork.
    if not own_process.owned or _SERVER._forkserver_pid or sys.platform != "linux" or sys.flags.ignore_environment:
        return False
    with dask.config.set({_METHOD: "forkserver"}):
        context = get_mp_context()
    context.set_forkserver_preload([PRELOAD, "spectral_workflows.tasks.preloaded"])
    try:
        # It would look in the working folder first, and might find other code than the driver's.
        with environment({"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}):
            forkserver.ensure_running()
    except OSError:  # The temporary folder's path is too long for a socket.
        return False
    finally:
        context.set_forkserver_preload([])  # One that replaces a killed server lacks that path.
    return True
