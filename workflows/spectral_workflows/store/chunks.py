"""Reading and extending the chunks of a one-dimensional zarr array.

A chunk only ever gains items past the committed length, so readers of older metadata still find what they expect.
The chunks are coded with numcodecs directly, since a commit must choose when each file is flushed and replaced.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numcodecs
import numpy as np
from numpy.typing import NDArray

from spectral_workflows.errors import UsageError
from spectral_workflows.store.layout import COMPRESSOR, Variable
from spectral_workflows.store.storage.base import Storage, reporting

# vlen-utf8 is a count of items, then each item's length and bytes; counts and lengths have this form.
TEXT_LENGTH = struct.Struct("<I")


def _codecs(variable: Variable) -> list[Any]:
    configs = [*(variable.zarray["filters"] or ()), variable.zarray["compressor"]]
    return [numcodecs.get_codec(config) for config in configs if config]


def read_chunk(storage: Storage, name: str, variable: Variable, index: int) -> NDArray[Any]:
    """The committed items of one chunk."""
    key = f"{name}/{index}"
    count = min(variable.chunk, variable.length - index * variable.chunk)
    with reporting("read", storage):
        data: Any = storage.read(key)
    if data is None:
        # We write every chunk. Other tools leave out those that hold only the fill value.
        if variable.zarray["compressor"] == COMPRESSOR:
            raise UsageError(f"{storage.location} is damaged: {key} is missing")
        return np.full(count, variable.zarray["fill_value"] or variable.dtype.type(), dtype=variable.dtype)
    try:
        for codec in reversed(_codecs(variable)):
            data = codec.decode(data)
    except (RuntimeError, ValueError) as error:
        raise UsageError(f"{storage.location} is damaged: {key} can't be decoded ({error})") from None
    items: NDArray[Any] = data if variable.dtype.hasobject else np.frombuffer(data, variable.dtype)
    return items[:count]


def _pack(variable: Variable, items: NDArray[Any]) -> bytes:
    if variable.dtype.hasobject:
        return bytes(numcodecs.VLenUTF8().encode(items)[TEXT_LENGTH.size :])
    return items.astype(variable.dtype, copy=False).tobytes()


@dataclass
class Tail:
    """The unfinished last chunk of a variable, kept packed so that a commit neither reads nor repacks it."""

    name: str
    variable: Variable
    packed: bytearray

    @classmethod
    def load(cls, storage: Storage, name: str, variable: Variable) -> "Tail":
        index, count = divmod(variable.length, variable.chunk)
        packed = _pack(variable, read_chunk(storage, name, variable, index)) if count else b""
        return cls(name, variable, bytearray(packed))

    def extend(self, items: NDArray[Any], mark: bytes) -> Iterator[tuple[str, bytes]]:
        """Append the items, and yield the key and content of each chunk that changes."""
        size = self.variable.chunk
        while len(items):
            index, count = divmod(self.variable.length, size)
            head, items = items[: size - count], items[size - count :]
            self.packed += _pack(self.variable, head)
            self.variable = self.variable.resized(self.variable.length + len(head))
            spare = size - count - len(head)
            yield f"{self.name}/{index}", self._encode(spare, mark)
            if not spare:
                self.packed = bytearray()

    def _encode(self, spare: int, mark: bytes) -> bytes:
        """The chunk, padded with `spare` items that end in the writer's mark.

        S3 tells versions of an object apart by their content. Without the mark, a chunk that gained only zeros
        would pass for unchanged, and an evicted writer's conditional put could replace it.
        """
        codecs = _codecs(self.variable)
        data: Any
        if self.variable.dtype.hasobject:
            padding = [bytes(TEXT_LENGTH.size * (spare - 1)), TEXT_LENGTH.pack(len(mark)), mark] if spare else []
            data = b"".join([TEXT_LENGTH.pack(self.variable.chunk), self.packed, *padding])
            codecs = codecs[1:]  # vlen-utf8 is already applied
        else:
            room = spare * self.variable.dtype.itemsize
            data = np.frombuffer(self.packed + mark[:room].rjust(room, b"\0"), self.variable.dtype)
        for codec in codecs:
            data = codec.encode(data)
        return bytes(data)
