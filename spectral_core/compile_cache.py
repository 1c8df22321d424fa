"""A disk cache of compiled code that can save time but never fail a run.

Numba's own numbers its data files and lists them in an index. Two processes that compile different signatures at once
can take the same number, and leave the index pointing at the wrong code; so can a disk that fills between the two
writes. Here each signature has one file, which says what it holds.
"""

import contextlib
import hashlib
import pickle
import uuid
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, serialize

Dispatcher = TypeVar("Dispatcher")


def cached(dispatcher: Dispatcher) -> Dispatcher:
    """Keep a jitted function's code in `NUMBA_CACHE_DIR`, else beside its source, else in the user's cache folder."""
    jitted: Any = dispatcher
    if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        with contextlib.suppress(RuntimeError):  # No folder is writable.
            jitted._cache = _FunctionCache(jitted.py_func)
    return dispatcher


class _FunctionCache(caching.FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        prefix = Path(self.cache_path, self._impl.filename_base)
        self._cache_file: Any = _Entries(prefix, self._impl.locator.get_source_stamp())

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
