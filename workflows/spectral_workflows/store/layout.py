"""The zarr (format 2) metadata of a store: its variables, and what each has committed."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from math import nan
from typing import Any

import numpy as np

from spectral_workflows.store.columns import ARRAYS, COLUMNS, Column, Scalar
from spectral_workflows.store.descriptions import describe_count

FORMAT = "kernel-spectra"
FORMAT_VERSION = 2
ROWS = "spectrum"

# A commit rewrites the last chunk of each variable, and each chunk is a file: the sizes weigh one against the other.
ROW_CHUNK = 2**17
ARRAY_CHUNK = 2**19
CURVE_CHUNK = 2**21
RUN_CHUNK = 2**8

# With the checksum, a damaged chunk is an error and not a wrong number.
COMPRESSOR = {"id": "zstd", "level": 1, "checksum": True}

#: Attributes that mean something only on a variable that we made. xarray passes them on to what is computed from one.
OUR_ATTRIBUTES = (
    *("written_as", "default", "parameter", "sample_dimension", "measure", "along", "coordinate"),
    *("checked_chunk", "checksums", "sizes", "amended", "pending"),
)

Json = dict[str, Any]


@dataclass(frozen=True)
class Variable:
    """One zarr array, by its `.zarray` and `.zattrs` documents."""

    zarray: Json
    attrs: Json

    @classmethod
    def empty(cls, name: str, dimension: str, example: Scalar, chunk: int, **attrs: Any) -> "Variable":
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
        return cls(zarray, {"_ARRAY_DIMENSIONS": [dimension], "written_as": name, **attrs})

    @property
    def ours(self) -> bool:
        return "written_as" in self.attrs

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
    def chunks(self) -> int:
        return -(-self.length // self.chunk)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.zarray["dtype"])

    @property
    def is_column(self) -> bool:
        """Whether it has one number or text for each row."""
        if self.dimensions != [ROWS] or not isinstance(self.zarray["dtype"], str):
            return False
        return self.dtype.kind in "biufU" or self.zarray["filters"] == [{"id": "vlen-utf8"}]

    @property
    def default(self) -> Scalar:
        """The value of a row that gives none. JSON has no NaN, so that default goes unwritten."""
        by_kind: dict[str, Scalar] = {"O": "", "U": "", "b": False, "i": -1, "u": 0}
        default: Scalar = self.attrs.get("default", by_kind.get(self.dtype.kind, nan))
        return default

    @property
    def description(self) -> Column:
        get = self.attrs.get
        parameter, coordinate = bool(get("parameter")), get("coordinate", 0)
        return Column(self.default, get("long_name", ""), parameter, get("measure", ""), get("along", ""), coordinate)

    def resized(self, *shape: int) -> "Variable":
        return replace(self, zarray={**self.zarray, "shape": list(shape)})

    def with_attrs(self, *dropped: str, **added: Any) -> "Variable":
        return replace(self, attrs={key: value for key, value in self.attrs.items() if key not in dropped} | added)

    def emptied(self) -> "Variable":
        """For another store to start from."""
        return self.resized(0).with_attrs("checked_chunk", "checksums", "sizes", "amended", "pending")


def attributes(column: Column) -> Json:
    attrs = {
        "long_name": column.description,
        "parameter": int(column.parameter),
        "measure": column.measure,
        "along": column.along,
        "coordinate": column.coordinate,
    }
    return {key: value for key, value in attrs.items() if value}


def column_variable(name: str, column: Column) -> Variable:
    default = {"default": column.default} if column.default == column.default else {}
    return Variable.empty(name, ROWS, column.default, ROW_CHUNK, **attributes(column), **default)


def count_name(array: str) -> str:
    return f"{array}_count"


def ragged_variables(name: str, column: Column) -> dict[str, Variable]:
    """A CF contiguous ragged array: the values end to end, and how many belong to each row."""
    dimension, count = f"{name}_index", count_name(name)
    chunk = CURVE_CHUNK if name.startswith("curve_") else ARRAY_CHUNK
    return {
        name: Variable.empty(name, dimension, nan, chunk, **attributes(column)),
        count: Variable.empty(
            count, ROWS, 0, ROW_CHUNK, default=0, sample_dimension=dimension, long_name=describe_count(name)
        ),
    }


@dataclass(frozen=True)
class Layout:
    """A store's variables and attributes as of one commit."""

    attrs: Json
    variables: dict[str, Variable]

    @classmethod
    def empty(cls) -> "Layout":
        variables = {name: column_variable(name, column) for name, column in COLUMNS.items()}
        for name, description in ARRAYS.items():
            variables |= ragged_variables(name, Column(nan, description))
        for name, dimension, chunk, description in (
            ("provenance", "runs", RUN_CHUNK, "each run's record, as JSON"),
            ("planned_cell", "plan", ROW_CHUNK, "a cell that a run set out to do"),
            ("planned_run", "plan", ROW_CHUNK, "the run that set out to do it"),
        ):
            variables[name] = Variable.empty(name, dimension, "", chunk, long_name=description)
        return cls({"format": FORMAT, "format_version": FORMAT_VERSION}, variables)

    @property
    def rows(self) -> int:
        return self.variables["key"].length

    @cached_property
    def along_rows(self) -> dict[str, Variable]:
        """The columns, and the counts of the ragged arrays."""
        return {name: variable for name, variable in self.variables.items() if variable.is_column and name != ROWS}

    @cached_property
    def arrays(self) -> list[str]:
        counts = {name for name, variable in self.along_rows.items() if "sample_dimension" in variable.attrs}
        return [name for name in self.variables if count_name(name) in counts]

    @cached_property
    def columns(self) -> list[str]:
        """The registered columns in their order, then the others by name."""
        names = {name for name, variable in self.along_rows.items() if "sample_dimension" not in variable.attrs}
        return [name for name in COLUMNS if name in names] + sorted(names - set(COLUMNS))

    @cached_property
    def described(self) -> dict[str, Column]:
        return {name: self.variables[name].description for name in (*self.columns, *self.arrays)}

    def with_variables(self, variables: dict[str, Variable]) -> "Layout":
        """What another tool has added along our dimensions grows with them, and reads as its fill value there."""
        variables = self.variables | variables
        sizes = {variable.dimensions[0]: variable.length for variable in variables.values() if variable.ours}
        for name, variable in variables.items():
            if not variable.ours and sizes.keys() & variable.dimensions:
                shape = zip(variable.dimensions, variable.zarray["shape"], strict=True)
                variables[name] = variable.resized(*(sizes.get(dimension, size) for dimension, size in shape))
        return replace(self, variables=variables)

    def documents(self) -> dict[str, Json]:
        documents = {".zgroup": {"zarr_format": 2}, ".zattrs": self.attrs}
        for name, variable in self.variables.items():
            documents |= {f"{name}/.zarray": variable.zarray, f"{name}/.zattrs": variable.attrs}
        return documents

    def consolidated(self) -> bytes:
        return encode_json({"zarr_consolidated_format": 1, "metadata": self.documents()})


def encode_json(document: Json) -> bytes:
    return json.dumps(document).encode()
