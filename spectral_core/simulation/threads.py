"""Share a layer's blocks of neurons among threads that each run BLAS on one core.

Threaded BLAS would leave the draws and the activations to one core. Here all of the work is shared, at the price of a
set of partial sums for each thread.
"""

import contextlib
import contextvars
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from spectral_core.arrays import Matrix

# BLAS's thread count belongs to the process, so only one simulation at a time may lower and restore it.
_lowering = threading.Lock()


@functools.cache
def _blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # PyTorch's back ends do without it.

    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> int:
    return min((int(library["num_threads"]) for library in _blas_libraries().info()), default=1)


@contextlib.contextmanager
def borrow_threads(pays: Callable[[int], bool]) -> Iterator[int]:
    """Yield BLAS's number of threads, and hold it to one meanwhile, if that number pays. Otherwise yield 1."""
    with contextlib.ExitStack() as stack:
        count = blas_threads()
        if count > 1 and pays(count) and _lowering.acquire(blocking=False):
            stack.callback(_lowering.release)
            stack.enter_context(_blas_libraries().limit(limits=1))
            yield count
        else:
            yield 1


def sum_over_blocks(terms: Callable[[slice], list[Matrix]], blocks: list[slice], threads: int) -> list[Matrix]:
    """Add up the new arrays that `terms` gives for each block. Each thread has a fixed share, so round-off repeats."""
    abandoned = threading.Event()

    def sum_share(first: int) -> list[Matrix]:
        share = itertools.takewhile(lambda _: not abandoned.is_set(), blocks[first::threads])
        return _total(map(terms, share))

    # The pool starts no thread until it is given work.
    with ThreadPoolExecutor(threads) as pool:
        try:
            # The context carries np.errstate.
            others = [pool.submit(contextvars.copy_context().run, sum_share, first) for first in range(1, threads)]
            return _total(iter([sum_share(0), *(other.result() for other in others)]))
        finally:
            # After Ctrl-C or an error, the other threads stop at the end of their block.
            abandoned.set()


def _total(parts: Iterator[list[Matrix]]) -> list[Matrix]:
    totals = next(parts, [])
    for part in parts:
        for total in reversed(totals):
            # Popping frees each term before the next block's are formed.
            total += part.pop()
    return totals
