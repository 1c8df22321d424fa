"""Spread work over as many threads as BLAS has."""

import contextlib
import contextvars
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from spectral_core.simulation.plan import even_slices

T = TypeVar("T")
Block = TypeVar("Block")

# Fewer entries than this take less time than starting a thread.
_FEWEST_ENTRIES = 2**17
# Idle BLAS threads spin on their cores, so splitting the work only in two costs more than it gains.
_FEWEST_THREADS = 3
# BLAS's thread count belongs to the process, so only one simulation at a time may lower and restore it.
_lowering = threading.Lock()


@functools.cache
def _blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> int:
    return min((library.num_threads for library in _blas_libraries().lib_controllers), default=1)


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


def deal(work: Callable[[Iterable[Block]], T], blocks: list[Block], count: int) -> list[T]:
    """Call `work` in each of `count` threads, on its share of the blocks. Shares are fixed, so round-off repeats."""
    if count == 1:
        return [work(blocks)]
    abandoned = threading.Event()
    first, *others = (itertools.takewhile(lambda _: not abandoned.is_set(), blocks[i::count]) for i in range(count))
    with ThreadPoolExecutor(len(others)) as pool:
        try:
            # The context carries np.errstate.
            futures = [pool.submit(contextvars.copy_context().run, work, share) for share in others]
            return [work(first), *(future.result() for future in futures)]
        finally:
            # After Ctrl-C or an error, the other threads stop at the end of their block.
            abandoned.set()


def over_rows(work: Callable[[slice], object], shape: tuple[int, ...]) -> None:
    """Call `work` on slices that together cover a matrix, so that entrywise work doesn't dominate on many cores."""
    rows, columns = shape
    count = min(rows, rows * columns // _FEWEST_ENTRIES)
    if count >= _FEWEST_THREADS:
        count = min(count, blas_threads())
    if count < _FEWEST_THREADS:
        work(slice(0, rows))
        return
    deal(lambda share: [work(part) for part in share], even_slices(rows, count), count)
