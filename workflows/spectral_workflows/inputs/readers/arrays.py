"""Read .npy and .npz files, without ever unpickling."""

import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from spectral_workflows.checks import of_type
from spectral_workflows.inputs.dataset import Array, Contents, DataError, check_size

SETTINGS = {"array": of_type("text", str), "labels": of_type("text", str)}

_SAMPLES = ("x", "x_train", "train_x", "train_images", "images", "data", "features", "samples", "inputs")
_LABELS = ("y", "y_train", "train_y", "train_labels", "labels", "label", "targets", "target")
_TEST_SAMPLES = ("x_test", "test_x", "test_images")
_TEST_LABELS = ("y_test", "test_y", "test_labels")


def read_arrays(path: Path, array: str | None = None, labels: str | None = None) -> Contents:
    """`array` and `labels` name arrays of an .npz file; labels="none" ignores its labels."""
    try:
        with path.open("rb") as file:
            if file.read(2) == b"PK":
                with zipfile.ZipFile(file) as archive:
                    return _read_archive(archive, array, labels)
            if array or labels:
                raise DataError("it holds a single array, so array and labels don't apply")
            x = _read(file, "it")
            if file.read(1):
                raise DataError("more follows its first array: stack the samples, and save them with one numpy.save")
            return Contents(x)
    except (
        ValueError,
        EOFError,
        RuntimeError,
        SyntaxError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise DataError(f"it is damaged or cut short ({error})") from None


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
    file.seek(0)
    try:
        version = np.lib.format.read_magic(file)
    except ValueError:
        raise DataError("it is not a NumPy array: write it with numpy.save or numpy.savez") from None
    read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    file.seek(0)
    return shape, dtype


def _read(file: IO[bytes], subject: str) -> Array:
    shape, dtype = _header(file)
    if dtype.hasobject:
        raise DataError(
            f"{subject} holds pickled Python objects, which are never loaded: save it with dtype float (or str)"
        )
    check_size(math.prod(shape) * dtype.itemsize)
    return np.lib.format.read_array(file, allow_pickle=False)


def _read_archive(archive: zipfile.ZipFile, array: str | None, labels: str | None) -> Contents:
    shapes = {}
    for member in archive.namelist():
        if member.endswith(".npy"):
            with archive.open(member) as file:
                shapes[member.removesuffix(".npy")] = _header(file)[0]
    if not shapes:
        raise DataError("it holds no NumPy array: write it with numpy.savez")
    if {"format", "shape", "data"} <= shapes.keys():
        raise DataError("it is a SciPy sparse matrix: save matrix.toarray() with numpy.save")
    listing = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
    for name in (array, None if labels == "none" else labels):
        if name is not None and name not in shapes:
            raise DataError(f"it has no array {name!r}, only {listing}")

    def called(usual: tuple[str, ...]) -> list[str]:
        return [name for name in shapes if name.lower() in usual]

    def load(name: str | None) -> Array | None:
        if name is None:
            return None
        with archive.open(f"{name}.npy") as file:
            return _read(file, f"its array {name}")

    if array is None:
        tables = [n for n, shape in shapes.items() if math.prod(shape[1:]) > 1 and n not in called(_LABELS)]
        candidates = [name for name in called(_SAMPLES) if name in tables] or tables or list(shapes)
        if len(candidates) > 1:
            raise DataError(f"it holds {listing}: say which has the samples, as in array:{candidates[0]}")
        array = candidates[0]

    # The usual labels and test set belong to the usual samples, not to any other array that the user picks.
    is_main = array in called(_SAMPLES) or not called(_SAMPLES)
    is_test = array in called(_TEST_SAMPLES)
    test = next(iter(called(_TEST_SAMPLES)), None) if is_main and not is_test else None
    test_labels = next(iter(called(_TEST_LABELS)), None) if test and labels != "none" else None
    if labels is None:
        candidates = called(_TEST_LABELS if is_test else _LABELS if is_main else ())
        if array == "arr_0" and shapes.get("arr_1") == shapes[array][:1]:
            candidates = ["arr_1"]
        if len(candidates) > 1:
            raise DataError(f"it holds {listing}: say which has the labels, as in labels:{candidates[0]}")
        labels = next(iter(candidates), None)
    elif labels == "none":
        labels = None

    x = load(array)
    assert x is not None
    parts = (("samples", array), ("labels", labels), ("test samples", test))
    notes = tuple(f"{part} from array {name}" for part, name in parts if name and len(shapes) > 1)
    return Contents(x, load(labels), load(test), load(test_labels), notes=notes)
