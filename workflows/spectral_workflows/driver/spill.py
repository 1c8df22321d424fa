"""A list that moves to a temporary file as it grows, so that the driver's memory doesn't grow with it."""

import io
import pickle
import tempfile
import weakref
import zlib
from array import array
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import IO, Any, Generic, TypeVar

from spectral_workflows.errors import UsageError

T = TypeVar("T")

_MOST_BYTES_IN_MEMORY = 2**22


class Spill(Generic[T]):
    """Items may come back as copies. Objects of the types `kept_in_memory`, which many share, are not copied."""

    def __init__(self, kept_in_memory: Collection[type] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, _close, self._file)
        self._starts = array("q", [0])
        self._latest: list[T] = []
        self._kept_types = kept_in_memory
        self._kept: dict[int, object] = {}

    def __len__(self) -> int:
        return len(self._starts) - 1 + len(self._latest)

    def extend(self, items: Iterable[T]) -> None:
        """They stay in memory until the next come, so that a small sweep pays for no copies."""
        for item in self._latest:
            self._write(item)
        self._latest = list(items)

    def _write(self, item: T) -> None:
        pickler = pickle.Pickler(pickled := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = dict.fromkeys(self._kept_types, self._keep)
        pickler.dump(item)
        try:
            self._file.seek(self._starts[-1])
            self._file.write(zlib.compress(pickled.getvalue(), 1))
            self._file.flush()
        except OSError as error:
            raise UsageError(
                f"can't write the sweep's plan in {tempfile.gettempdir()} ({error.strerror}): set TMPDIR to a folder "
                "with more room"
            ) from None
        self._starts.append(self._file.tell())

    def __getitem__(self, number: int) -> T:
        if number >= (written := len(self._starts) - 1):
            return self._latest[number - written]
        self._file.seek(self._starts[number])
        pickled = zlib.decompress(self._file.read(self._starts[number + 1] - self._starts[number]))
        unpickler = _Unpickler(io.BytesIO(pickled))
        unpickler.kept = self._kept
        item: T = unpickler.load()
        return item

    def _keep(self, shared: object) -> tuple[Callable[[int], object], tuple[int]]:
        self._kept[id(shared)] = shared
        return _Unpickler.fetch, (id(shared),)  # type: ignore[return-value]


class _Unpickler(pickle.Unpickler):
    kept: dict[int, object]

    def fetch(self, identity: int) -> object:
        return self.kept[identity]

    def find_class(self, module: str, name: str) -> Any:
        return self.fetch if module == __name__ else super().find_class(module, name)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # A write that failed, and was reported, is tried again on closing.
        file.close()
