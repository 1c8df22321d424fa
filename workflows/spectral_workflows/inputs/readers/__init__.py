"""The formats that samples are read from. A new one is a module here and a line in READERS."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from spectral_workflows.checks import Check
from spectral_workflows.inputs.dataset import Contents, DataError
from spectral_workflows.inputs.readers import arrays, official, tables


class Reader(NamedTuple):
    """`read` takes the path and, by keyword, those of `settings` that the user gave."""

    suffixes: tuple[str, ...]
    read: Callable[..., Contents]
    settings: Mapping[str, Check]


READERS = (
    Reader((".npy", ".npz"), arrays.read_arrays, arrays.SETTINGS),
    Reader((".csv", ".tsv", ".txt"), tables.read_table, tables.SETTINGS),
)


def find_reader(kind: str, path: Path) -> Reader:
    """A user's file is known by its suffix, and an official data set by its `kind`."""
    if kind in official.RELEASES:
        return Reader((), partial(official.read_official, kind), official.SETTINGS)
    by_suffix = {suffix: reader for reader in READERS for suffix in reader.suffixes}
    if path.suffix.lower() not in by_suffix:
        raise DataError(f"a data file must end in one of {', '.join(by_suffix)}")
    return by_suffix[path.suffix.lower()]
