"""The zarr (format 2) metadata of a store. The consolidated copy, `.zmetadata`, alone says what is committed."""

import json
from dataclasses import dataclass, replace
from math import nan
from typing import Any

import numpy as np

from spectral_workflows.errors import UsageError
from spectral_workflows.store.columns import ARRAYS, COLUMNS, IDENTITY, Column
from spectral_workflows.store.row import Scalar
from spectral_workflows.store.storage.base import Storage, reporting

FORMAT = "kernel-spectra"
FORMAT_VERSION = 1
CONSOLIDATED = ".zmetadata"
ROWS = "spectrum"

# A commit rewrites the last chunk of each variable, and each chunk is a file: the sizes weigh one against the other.
ROW_CHUNK = 2**17
ARRAY_CHUNK = 2**19
CURVE_CHUNK = 2**21
RUN_CHUNK = 2**8

# With the checksum, a damaged chunk is an error and not a wrong number.
COMPRESSOR = {"id": "zstd", "level": 1, "checksum": True}

Json = dict[str, Any]


@dataclass(frozen=True)
class Variable:
    """One zarr array, by its `.zarray` and `.zattrs` documents."""

    zarray: Json
    attrs: Json

    @classmethod
    def empty(cls, dimension: str, example: Scalar, chunk: int, **attrs: Any) -> "Variable":
        text = isinstance(example, str)
        zarray = {
            "zarr_format": 2,
            "shape": [0],
            "chunks": [chunk],
            "dtype": {str: "|O", bool: "|b1", int: "<i8", float: "<f8"}[type(example)],
            # xarray reads whatever equals the fill value as missing, so only floats have one.
            "fill_value": "NaN" if isinstance(example, float) else None,
            "order": "C",
            "filters": [{"id": "vlen-utf8"}] if text else None,
            "compressor": COMPRESSOR,
        }
        return cls(zarray, {"_ARRAY_DIMENSIONS": [dimension], **attrs})

    @property
    def dimensions(self) -> list[str]:
        return list(self.attrs.get("_ARRAY_DIMENSIONS", ()))

    @property
    def length(self) -> int:
        return int(self.zarray["shape"][0])

    @property
    def chunk(self) -> int:
        return int(self.zarray["chunks"][0])

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.zarray["dtype"])

    @property
    def default(self) -> Scalar:
        """The value of a row that gives none. JSON has no NaN, so that default goes unwritten."""
        by_kind: dict[str, Scalar] = {"O": "", "U": "", "b": False, "i": -1, "u": 0}
        default: Scalar = self.attrs.get("default", by_kind.get(self.dtype.kind, nan))
        return default

    def resized(self, length: int) -> "Variable":
        return replace(self, zarray={**self.zarray, "shape": [length]})


def column_variable(column: Column) -> Variable:
    attrs: Json = {"long_name": column.description} if column.description else {}
    if column.default == column.default:
        attrs["default"] = column.default
    if column.parameter:
        attrs["parameter"] = 1
    return Variable.empty(ROWS, column.default, ROW_CHUNK, **attrs)


def count_name(array: str) -> str:
    return f"{array}_count"


def ragged_variables(name: str) -> dict[str, Variable]:
    """A CF contiguous ragged array: the values end to end, and how many belong to each row."""
    dimension = f"{name}_index"
    attrs = {"long_name": ARRAYS[name]} if name in ARRAYS else {}
    chunk = CURVE_CHUNK if name.startswith("curve_") else ARRAY_CHUNK
    return {
        name: Variable.empty(dimension, nan, chunk, **attrs),
        count_name(name): Variable.empty(ROWS, 0, ROW_CHUNK, default=0, sample_dimension=dimension),
    }


@dataclass(frozen=True)
class Layout:
    """A store's variables and attributes as of one commit."""

    attrs: Json
    variables: dict[str, Variable]

    @classmethod
    def empty(cls) -> "Layout":
        variables = {name: column_variable(column) for name, column in COLUMNS.items()}
        for name in ARRAYS:
            variables |= ragged_variables(name)
        variables["provenance"] = Variable.empty("runs", "", RUN_CHUNK, long_name="each run's record, as JSON")
        variables["planned_cell"] = Variable.empty("plan", "", ROW_CHUNK, long_name="a cell that a run set out to do")
        variables["planned_run"] = Variable.empty("plan", "", ROW_CHUNK, long_name="the run that set out to do it")
        return cls({"format": FORMAT, "format_version": FORMAT_VERSION}, variables)

    @property
    def rows(self) -> int:
        return self.variables["key"].length

    @property
    def along_rows(self) -> dict[str, Variable]:
        """The columns, and the counts of the ragged arrays."""
        return {name: variable for name, variable in self.variables.items() if variable.dimensions == [ROWS]}

    @property
    def arrays(self) -> list[str]:
        counts = {name for name, variable in self.along_rows.items() if "sample_dimension" in variable.attrs}
        return [name for name in self.variables if count_name(name) in counts]

    @property
    def columns(self) -> list[str]:
        """The registered columns in their order, then the others by name."""
        names = {name for name, variable in self.along_rows.items() if "sample_dimension" not in variable.attrs}
        return [name for name in COLUMNS if name in names] + sorted(names - set(COLUMNS) - {ROWS})

    def documents(self) -> dict[str, Json]:
        documents = {".zgroup": {"zarr_format": 2}, ".zattrs": self.attrs}
        for name, variable in self.variables.items():
            documents |= {f"{name}/.zarray": variable.zarray, f"{name}/.zattrs": variable.attrs}
        return documents

    def consolidated(self) -> bytes:
        return encode_json({"zarr_consolidated_format": 1, "metadata": self.documents()})


def encode_json(document: Json) -> bytes:
    return json.dumps(document).encode()


def read_layout(storage: Storage) -> Layout | None:
    """The last commit, or None where a store could be created. Anything else is refused."""
    with reporting("read", storage):
        content = storage.read(CONSOLIDATED)
        if content is None and storage.is_vacant():
            return None
        content = content or storage.read(CONSOLIDATED)  # a writer may have just created the store
    try:
        documents = json.loads(content or b"")["metadata"]
        attrs = documents[".zattrs"]
        version = int(attrs["format_version"]) if attrs["format"] == FORMAT else None
    except (ValueError, KeyError, TypeError):
        version = None
    if version is None:
        raise UsageError(f"{storage.location} exists and is not a kernel-spectra store; it was left untouched")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{storage.location} has store format version {version}, and this kernel-spectra knows only "
            f"version {FORMAT_VERSION}; upgrade kernel-spectra"
        )
    names = [key.removesuffix("/.zarray") for key in documents if key.endswith("/.zarray")]
    if missing := [name for name in (*IDENTITY, "provenance") if name not in names]:
        raise UsageError(f"{storage.location} is damaged: its metadata lacks the variable {missing[0]}")
    return Layout(
        attrs, {name: Variable(documents[f"{name}/.zarray"], documents.get(f"{name}/.zattrs", {})) for name in names}
    )
