"""Turn an entry of `grid.input` into a checked description of its samples."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from spectral_workflows.errors import UsageError
from spectral_workflows.inputs.arrays import read_arrays
from spectral_workflows.inputs.dataset import Contents, DataError, Dataset, build_dataset, listing
from spectral_workflows.inputs.distributions import DISTRIBUTIONS, Distribution
from spectral_workflows.inputs.official import RELEASES, cache_folder, read_official
from spectral_workflows.inputs.tables import read_table

_ARRAY_SUFFIXES = (".npy", ".npz")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_CENTERS = ("samples", "features", "none")

# The settings of each reader, with their types.
_ARRAY_SETTINGS: dict[str, tuple[type, ...]] = {"array": (str,), "labels": (str,)}
_TABLE_SETTINGS: dict[str, tuple[type, ...]] = {
    "header": (bool,),
    "index_column": (str, int),
    "label_column": (str, int),
    "decimal": (str,),
}
_OFFICIAL_SETTINGS: dict[str, tuple[type, ...]] = {"folder": (str,), "download": (bool,), "url": (str,)}
_PREPARATION: dict[str, tuple[type, ...]] = {
    "classes": (list, tuple, int, str),
    "center": (str,),
    "unit_norm": (bool,),
}
_TYPE_NAMES = {str: "text", int: "a whole number", bool: "true or false", list: "a list"}

_loaded: WeakValueDictionary[str, Dataset] = WeakValueDictionary()


@dataclass(frozen=True)
class Source:
    """Where samples are on disk. `kind` is "file" or an official data set; `options` go to its reader."""

    kind: str
    path: Path
    options: tuple[tuple[str, Any], ...]
    classes: tuple[str, ...]


@dataclass(frozen=True)
class InputSpec:
    """An input, without its samples.

    `parameters` has those of a distribution, or the settings of a file that are not at their default.
    `content_hash` covers the numbers in a file, however they were saved. `summary` says how a file was read.
    """

    name: str
    parameters: Mapping[str, str | int | float] = dataclasses.field(hash=False)
    content_hash: str
    distribution: Distribution | None = None
    source: Source | None = None
    samples: int = -1
    features: int = -1
    center: str = "none"
    unit_norm: bool = True
    summary: str = ""

    @property
    def synthetic(self) -> bool:
        return self.distribution is not None

    def dimension(self, n: int, gamma0: float | None) -> int:
        """d₀. Files ignore gamma0."""
        if not self.synthetic:
            return self.features
        assert gamma0 is not None
        return max(1, round(n / gamma0))


def is_data_path(entry: str) -> bool:
    """Whether an entry is a path rather than a name in conf/input/."""
    return any(mark in entry for mark in "./\\~")


def describe_input(entry: str, settings: Mapping[str, Any]) -> InputSpec:
    """Check an input and, for a file, read it. `settings` has a `kind` or a `path`, or else `entry` is the path."""
    given = {key: value for key, value in settings.items() if value is not None and key != "name"}
    try:
        kind = str(given.pop("kind", "file"))
        if kind in DISTRIBUTIONS:
            return _describe_distribution(entry, kind, given)
        if kind != "file" and kind not in RELEASES:
            raise DataError(f"kind must be one of {', '.join([*DISTRIBUTIONS, *RELEASES, 'file'])}, not {kind!r}")
        return _describe_data(entry, kind, given)
    except DataError as error:
        raise UsageError(f"grid.input {entry}: {error}") from None


def load_dataset(spec: InputSpec) -> Dataset | None:
    """The samples that `spec` describes, or None for a distribution."""
    if spec.source is None:
        return None
    if (dataset := _loaded.get(spec.content_hash)) is not None:
        return dataset
    try:
        dataset = build_dataset(_read(spec.source), spec.source.classes, spec.center)
    except DataError as error:
        raise UsageError(f"grid.input {spec.name}: {error}") from None
    if dataset.content_hash() != spec.content_hash:
        raise UsageError(f"grid.input {spec.name}: it changed while the sweep was starting")
    _loaded[spec.content_hash] = dataset
    return dataset


def check_draw(spec: InputSpec, n: int, gamma0: float | None, remove_pcs: int) -> None:
    """Refuse sizes that `draw_samples` can't serve. It reads nothing, so a whole grid can be checked first."""
    d0 = spec.dimension(n, gamma0)
    if spec.distribution is None and n > spec.samples:
        kept = f" in classes:[[{spec.parameters['classes']}]]" if "classes" in spec.parameters else ""
        raise UsageError(f"grid.n is {n}, but {spec.name} has only {spec.samples} samples{kept}")
    if spec.distribution is not None and d0 < (fewest := spec.distribution.fewest_features()):
        raise UsageError(f"grid.input {spec.name} needs at least {fewest} features, but n / gamma0 gives {d0}")
    rank = min(n - (spec.center == "features"), d0 - (spec.center == "samples"))
    if remove_pcs and remove_pcs >= rank:
        raise UsageError(
            f"grid.remove_pcs is {remove_pcs}, but must be below {rank}, the rank of {n} samples of {spec.name}"
        )


def _describe_distribution(entry: str, kind: str, given: dict[str, Any]) -> InputSpec:
    types = {field.name: field.type for field in dataclasses.fields(DISTRIBUTIONS[kind])}
    _check_keys(given, types)
    parameters: dict[str, int | float] = {}
    for key, wanted in types.items():
        value = given.get(key)
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
        if value is None or not is_number or (wanted is int and value != int(value)):
            raise DataError(f"{key} must be a {'whole ' * (wanted is int)}number, not {value!r}")
        parameters[key] = int(value) if wanted is int else float(value)
    try:
        return InputSpec(entry, parameters, kind, distribution=DISTRIBUTIONS[kind](**parameters))
    except ValueError as error:
        raise DataError(str(error)) from None


def _describe_data(entry: str, kind: str, given: dict[str, Any]) -> InputSpec:
    if kind == "file":
        location = str(given.pop("path", entry))
        name = str(Path(entry)) if location == entry else entry
        path = _existing_file(location)
        reader_settings = _ARRAY_SETTINGS if path.suffix.lower() in _ARRAY_SUFFIXES else _TABLE_SETTINGS
    else:
        name, reader_settings = entry, _OFFICIAL_SETTINGS
        path = _resolved(str(given.pop("folder"))) if "folder" in given else cache_folder(kind)

    allowed = reader_settings | _PREPARATION
    _check_keys(given, allowed)
    for key, value in given.items():
        if type(value) not in allowed[key]:
            wanted = " or ".join(_TYPE_NAMES[option] for option in allowed[key] if option in _TYPE_NAMES)
            raise DataError(f"{key} must be {wanted}, not {value!r}")
    center, unit_norm = given.get("center", "samples"), given.get("unit_norm", True)
    if center not in _CENTERS:
        raise DataError(f"center must be one of {', '.join(_CENTERS)}, not {center!r}")
    listed = given.get("classes", ())
    classes = tuple(sorted({str(item) for item in (listed if isinstance(listed, list | tuple) else [listed])}))
    options = {key: given[key] for key in reader_settings if key in given}

    # Where an official data set is kept doesn't change it.
    parameters: dict[str, str | int | float] = {key: str(value) for key, value in options.items() if kind == "file"}
    if classes:
        parameters["classes"] = ",".join(classes)
    if center != "samples":
        parameters["center"] = center
    if not unit_norm:
        parameters["unit_norm"] = 0

    source = Source(kind, path, tuple(options.items()), classes)
    contents = _read(source)
    dataset = build_dataset(contents, classes, center)
    samples, features = dataset.x.shape
    summary = f"{name}: " + "; ".join([f"{samples} samples of {features} features", *contents.notes])
    if shown := classes or dataset.class_names:
        summary += f"; classes {listing(shown)}"
    return InputSpec(
        name, parameters, dataset.content_hash(), None, source, samples, features, center, unit_norm, summary
    )


def _check_keys(given: Mapping[str, Any], allowed: Mapping[str, Any]) -> None:
    for key in given:
        if key not in allowed:
            raise DataError(
                f"it has no setting {key!r}; " + (f"use {', '.join(allowed)}" if allowed else "it has none")
            )


def _resolved(location: str) -> Path:
    try:
        return Path(location).expanduser().absolute()
    except RuntimeError:
        # No such user: the name just starts with a tilde.
        return Path(location).absolute()


def _existing_file(location: str) -> Path:
    path = _resolved(location)
    if path.is_dir():
        raise DataError("it is a folder; for an official data set use, say, {name:cifar10,folder:FOLDER}")
    if not path.exists():
        raise DataError(f"there is no file {path}")
    if path.suffix.lower() not in _ARRAY_SUFFIXES + _TABLE_SUFFIXES:
        raise DataError(f"a data file must end in one of {', '.join(_ARRAY_SUFFIXES + _TABLE_SUFFIXES)}")
    return path


def _read(source: Source) -> Contents:
    options = dict(source.options)
    try:
        if source.kind != "file":
            return read_official(source.kind, source.path, **options)
        reader = read_arrays if source.path.suffix.lower() in _ARRAY_SUFFIXES else read_table
        return reader(source.path, **options)
    except UnicodeDecodeError:
        raise DataError("it is not UTF-8 text: save it as CSV in UTF-8") from None
    except OSError as error:
        raise DataError(f"it can't be read ({error})") from None
