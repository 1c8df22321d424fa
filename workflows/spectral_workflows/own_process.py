"""What a command may do to its process, and a library call may not do to its caller's."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

#: Whether this process is there for one command, and ends with it.
owned = False


@contextmanager
def owning() -> Iterator[None]:
    """Spare the garbage collector its passes over all that was imported, which take a sixth of a short command."""
    global owned
    owned = True
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 10 * old)
    yield
    from spectral_workflows.user_code import loaded_files

    # A user's module may have left a file open, which only the collection at exit would flush.
    if not any(loaded_files()):
        gc.freeze()
