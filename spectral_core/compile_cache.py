"""A disk cache of compiled code that can save time but never fail a run.

Numba's own numbers its data files and lists them in an index. Two processes that compile different signatures at once
can take the same number, and leave the index pointing at the wrong code; so can a disk that fills between the two
writes. Here each signature has one file, which says what it holds.
"""

import contextlib
import hashlib
import pickle
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, serialize
from numba.core.compiler_lock import global_compiler_lock

Dispatcher = TypeVar("Dispatcher")


_LONGEST_WAIT = 300  # Seconds, for another process that is compiling the same function. It may have been suspended.


def cached(dispatcher: Dispatcher, sources: str = "", prepare: Callable[[], None] | None = None) -> Dispatcher:
    """Keep a jitted function's code in `NUMBA_CACHE_DIR`, else beside its source, else in the user's cache folder.

    `sources` is a digest of any other files that the code depends on. `prepare` is called before it is compiled.
    """
    jitted: Any = dispatcher
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return dispatcher
    with contextlib.suppress(RuntimeError):  # No folder is writable.
        jitted._cache = _FunctionCache(jitted.py_func, sources, jitted.targetoptions.get("_nrt", True))
    compile_or_load = jitted.compile

    def compile_once(signature: Any) -> Any:
        # Under Numba's own lock, a sweep counts the wait as compiling, and so against no cell's time limit.
        with global_compiler_lock, _turn_to_compile(jitted):
            if prepare and not _load(jitted, signature):
                prepare()
            return compile_or_load(signature)

    jitted.compile = compile_once
    return dispatcher


def is_ready(dispatcher: Any, *arguments: object) -> bool:
    """Whether a call with such arguments would have nothing to compile."""
    return numba.config.DISABLE_JIT or _load(dispatcher, tuple(map(dispatcher.typeof_pyval, arguments)))  # type: ignore[attr-defined]


def _load(dispatcher: Any, signature: Any) -> bool:
    with global_compiler_lock:
        if signature not in dispatcher.overloads:
            if (result := dispatcher._cache.load_overload(signature, dispatcher.targetctx)) is None:
                return False
            dispatcher.add_overload(result)
            dispatcher.stats.cache_hits[signature] += 1
        return True


@contextlib.contextmanager
def _turn_to_compile(dispatcher: Any) -> Iterator[None]:
    """Workers that start together let one of them compile, and load its result. Without locks, each compiles."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(AttributeError, ImportError, OSError):
            import fcntl

            lock = stack.enter_context(Path(f"{dispatcher._cache.prefix}.lock").open("w"))
            for _ in range(10 * _LONGEST_WAIT):
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.1)
        yield


class _FunctionCache(caching.FunctionCache):
    def __init__(self, function: Any, sources: str, allocates: bool) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        self.prefix, self._allocates = Path(self.cache_path, self._impl.filename_base), allocates
        self._cache_file: Any = _Entries(self.prefix, (self._impl.locator.get_source_stamp(), sources))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba first sets up its compiler and allocator, which takes longer than importing it."""
        load: Any = super().load_overload if self._allocates else self._load_overload
        return load(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk or quota.
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]


class _Entries:
    """One function's files. A key is (signature, processor, hashes of the bytecode and closure)."""

    def __init__(self, prefix: Path, source_stamp: object) -> None:
        self._prefix, self._source_stamp = prefix, source_stamp

    def load(self, key: tuple[Any, ...]) -> Any:
        with contextlib.suppress(OSError):
            seal, _, payload = self._path(key).read_bytes().partition(b"\n")
            if seal == self._seal(key, payload):
                return pickle.loads(payload)
        return None

    def save(self, key: tuple[Any, ...], data: Any) -> None:
        payload, partial = serialize.dumps(data), Path(f"{self._path(key)}.{uuid.uuid4().hex[:16]}")
        try:
            partial.write_bytes(self._seal(key, payload) + b"\n" + payload)
            partial.replace(self._path(key))
        finally:
            partial.unlink(missing_ok=True)

    def _path(self, key: tuple[Any, ...]) -> Path:
        """The code's hashes are left out, so that a new version replaces the old one."""
        return Path(f"{self._prefix}.{hashlib.sha256(repr(key[:2]).encode()).hexdigest()[:16]}.nbc")

    def _seal(self, key: tuple[Any, ...], payload: bytes) -> bytes:
        """It differs if the file is stale or damaged."""
        return (
            hashlib.sha256(repr((numba.__version__, self._source_stamp, key)).encode() + payload).hexdigest().encode()
        )
