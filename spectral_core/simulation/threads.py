"""Spread entry-by-entry work over as many threads as BLAS has, so that it doesn't dominate on many cores."""

import contextvars
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import ThreadpoolController

# Fewer entries than this take less time than starting a thread.
_FEWEST_ENTRIES = 2**17
# Idle BLAS threads spin on their cores, so splitting the work only in two costs more than it gains.
_FEWEST_THREADS = 3


@functools.cache
def blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> int:
    return min((library.num_threads for library in blas_libraries().lib_controllers), default=1)


def over_rows(work: Callable[[slice], None], shape: tuple[int, ...]) -> None:
    """Call `work` on slices that together cover the rows of a matrix."""
    rows, columns = shape
    count = min(rows, rows * columns // _FEWEST_ENTRIES)
    if count >= _FEWEST_THREADS:
        count = min(count, blas_threads())
    if count < _FEWEST_THREADS:
        work(slice(0, rows))
        return
    first, *others = (slice(rows * i // count, rows * (i + 1) // count) for i in range(count))
    with ThreadPoolExecutor(len(others)) as pool:
        # The context carries np.errstate.
        futures = [pool.submit(contextvars.copy_context().run, work, part) for part in others]
        work(first)
        for future in futures:
            future.result()
