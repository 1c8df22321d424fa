"""Samples read from files, and the checks that every reader shares."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Every worker holds a copy.
LARGEST_BYTES = 2 * 2**30
# Entries that are converted to float64 at once.
_CHUNK_ENTRIES = 2**22
_MOST_UNNUMBERED_CLASSES = 20


class DataError(Exception):
    """A file can't be used. The message follows the file's name."""


def check_size(size: int) -> None:
    if size > LARGEST_BYTES:
        raise DataError(f"it holds more than the limit of {LARGEST_BYTES / 2**30:g} GiB of numbers: save fewer samples")


@dataclass(frozen=True)
class Contents:
    """What a reader found. `x` has samples along its first axis. `lines` and `columns` place them in a text file."""

    x: Array
    labels: Array | None = None
    x_test: Array | None = None
    test_labels: Array | None = None
    lines: Sequence[int] | None = None
    columns: Sequence[str] | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Dataset:
    """Checked samples, one in each row, in the file's own number type. Labels are int64 classes or float64 targets."""

    x: Array
    labels: Array | None
    x_test: Array | None
    test_labels: Array | None
    image_shape: tuple[int, int, int] | None
    class_names: tuple[str, ...]
    """Labels that were text, in the order of their numbers."""

    def content_hash(self) -> str:
        """The same for the same numbers, however they were saved."""
        digest = hashlib.sha256()
        for array in (self.x, self.labels, self.x_test, self.test_labels):
            digest.update(repr(None if array is None else array.shape).encode())
            if array is not None:
                for chunk in np.array_split(array, 1 + array.size // _CHUNK_ENTRIES):
                    digest.update(np.ascontiguousarray(chunk, dtype="<f8").data)
        return digest.hexdigest()


def build_dataset(contents: Contents, classes: Sequence[str], center: str) -> Dataset:
    """Flatten, keep the wanted classes, and refuse samples that can't be prepared."""
    x = _flattened(contents.x)
    labels = _labels(contents.labels, len(x), "samples")
    x_test = test_labels = None
    if contents.x_test is not None and len(contents.x_test):
        x_test = _flattened(contents.x_test)
        if x_test.shape[1] != x.shape[1]:
            raise DataError(f"its test samples have {x_test.shape[1]} features, but the others have {x.shape[1]}")
        test_labels = _labels(contents.test_labels, len(x_test), "test samples")
        if (
            labels is not None
            and test_labels is not None
            and (labels.dtype.kind == "U") != (test_labels.dtype.kind == "U")
        ):
            raise DataError("its labels and its test labels must both be numbers or both be text")

    rows, test_rows = np.arange(len(x)), np.arange(0 if x_test is None else len(x_test))
    if classes:
        if labels is None:
            raise DataError("classes needs labels, and it has none")
        wanted = _wanted_labels(labels, classes)
        rows = np.flatnonzero(np.isin(labels, wanted))
        x, labels = x[rows], labels[rows]
        if x_test is None or test_labels is None:
            x_test = None
        else:
            test_rows = np.flatnonzero(np.isin(test_labels, wanted))
            x_test, test_labels = x_test[test_rows], test_labels[test_rows]

    if fault := _first_fault(x, labels, center):
        row = rows[fault[0]]
        place = f"row {row} (counting from 0)" if contents.lines is None else f"line {contents.lines[row]}"
        finite = np.isfinite(x[fault[0]])
        column = "" if contents.columns is None or finite.all() else f", in {contents.columns[finite.argmin()]}"
        raise DataError(f"the sample in {place} {fault[1]}{column}")
    if x_test is None or not len(x_test):
        x_test = test_labels = None
    elif fault := _first_fault(x_test, test_labels, center):
        raise DataError(f"the test sample in row {test_rows[fault[0]]} (counting from 0) {fault[1]}")

    class_names: list[str] = []
    if labels is not None and labels.dtype.kind == "U":
        names = np.unique(labels if test_labels is None else np.concatenate([labels, test_labels]))
        labels, class_names = np.searchsorted(names, labels), names.tolist()
        test_labels = None if test_labels is None else np.searchsorted(names, test_labels)
    return Dataset(x, labels, x_test, test_labels, _image_shape(contents.x.shape[1:]), tuple(class_names))


def listing(names: Sequence[str]) -> str:
    return ", ".join(name if name.isprintable() else repr(name) for name in names[:12]) + ", ..." * (len(names) > 12)


def _flattened(x: Array) -> Array:
    if x.dtype.kind not in "biuf":
        raise DataError(f"its samples must be a plain array of real numbers, not of type {x.dtype}")
    if x.ndim < 2 or x.size == 0:
        raise DataError(f"its samples must be an array of shape (samples, features, ...), not {x.shape}")
    return x.reshape(len(x), -1)


def _image_shape(shape: tuple[int, ...]) -> tuple[int, int, int] | None:
    if len(shape) == 2:
        return shape[0], shape[1], 1
    return (shape[0], shape[1], shape[2]) if len(shape) == 3 and shape[2] in (1, 3, 4) else None


def _labels(labels: Array | None, count: int, of: str) -> Array | None:
    if labels is None:
        return None
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.size != count or labels.squeeze().ndim > 1:
        raise DataError(
            f"it has {count} {of} but labels of shape {labels.shape}: put one sample in each row, or set labels:none"
        )
    labels = labels.ravel()
    if labels.dtype.kind in "SU":
        return np.char.decode(labels, "utf-8", "backslashreplace") if labels.dtype.kind == "S" else labels
    if labels.dtype.kind not in "biuf":
        raise DataError(f"its labels must be numbers or text, not of type {labels.dtype}")
    whole = labels.dtype.kind != "f" or bool(((labels == labels.round()) & (np.abs(labels) < 2.0**15)).all())
    return labels.astype(np.int64 if whole and _like_classes(labels) else np.float64)


def _like_classes(whole_numbers: Array) -> bool:
    """Classes are few, or numbered in turn from 0 or 1. Other whole numbers are measurements, such as ages."""
    values = np.unique(whole_numbers)
    return len(values) <= _MOST_UNNUMBERED_CLASSES or bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def _wanted_labels(labels: Array, classes: Sequence[str]) -> list[Any]:
    present = {f"{label:.15g}" if labels.dtype.kind == "f" else str(label): label for label in np.unique(labels)}
    for name in classes:
        if name not in present:
            raise DataError(f"it has no class {name}; its classes are {listing(list(present))}")
    return [present[name] for name in classes]


def _first_fault(x: Array, labels: Array | None, center: str) -> tuple[int, str] | None:
    lowest, highest = x.min(axis=1), x.max(axis=1)
    faults = {
        "has a NaN or a missing value": np.isnan(lowest),
        "has an infinite value": np.isinf(lowest) | np.isinf(highest),
        "is all zero": (lowest == 0) & (highest == 0),
    }
    if center == "samples":
        faults["is constant, so centring leaves nothing of it (center:features or center:none keeps it)"] = (
            lowest == highest
        )
    if labels is not None:
        faults["has no label"] = labels == "" if labels.dtype.kind == "U" else ~np.isfinite(labels)
    for fault, rows in faults.items():
        if count := int(rows.sum()):
            return int(rows.argmax()), fault + (f" (the first of {count})" if count > 1 else "")
    return None
