"""An activation through which a test holds up or crashes the workers of a real sweep. It is always tanh."""

import os
import time
from pathlib import Path

import numpy as np
from distributed import get_worker

CRASHING_SIZE = 77


def tanh(x):
    try:
        worker = get_worker()
        task = worker.get_current_task()
    except (ValueError, KeyError):  # In the driver, or in a thread that helps a task.
        return np.tanh(x)
    if x.size == 2 * CRASHING_SIZE**2:
        os._exit(1)
    # While the gate's file exists, each worker process finishes one task and hangs in its second.
    gate = Path(os.environ["GATE"])
    if vars(worker).setdefault("first_task", task) != task:
        if gate.exists():
            gate.with_name(f"held-{os.getpid()}").touch()
        while gate.exists():
            time.sleep(0.1)
    return np.tanh(x)
