"""Read MATLAB's .mat files."""

from functools import partial
from pathlib import Path

import numpy as np

from spectral_workflows.inputs.dataset import Array, Contents, DataError
from spectral_workflows.inputs.readers.files import reading
from spectral_workflows.inputs.readers.hdf5 import read_hdf5
from spectral_workflows.inputs.readers.named_arrays import Stored, choose_arrays

_INTEGERS = {f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)}
_ITEM_SIZES = {"double": 8, "sparse": 8, "single": 4, "logical": 1, "char": 4, **_INTEGERS}


def read_matlab(path: Path, array: str | None = None, labels: str | None = None) -> Contents:
    from scipy import io, sparse

    def load(name: str, kind: str) -> Array:
        # The size of a cell array or a struct isn't known until it is unpacked.
        if kind not in _ITEM_SIZES:
            raise DataError(f"its variable {name} is a {kind}, which is not read: save the numbers as a plain matrix")
        values = io.loadmat(path, variable_names=[name], spmatrix=False)[name]
        if kind == "char":
            return np.char.rstrip(values)
        return np.asarray(values.toarray() if sparse.issparse(values) else values)

    with reading("a MATLAB file"):
        if io.matlab.matfile_version(path)[0] == 2:
            return read_hdf5(path, array, labels)
        stored = {}
        for name, shape, kind in io.whosmat(path, chars_as_strings=False):
            # A matrix of letters is loaded as a word for each row.
            size = 4 * shape[-1] if kind == "char" else _ITEM_SIZES.get(kind, 0)
            stored[name] = Stored(shape[:-1] if kind == "char" else shape, size, partial(load, name, kind))
        return choose_arrays(stored, array, labels)
