"""Check an entry of `grid.input`, and read the data that it names."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from spectral_workflows.checks import Check, boolean, build, choice, of_type, one_of, section
from spectral_workflows.errors import UsageError
from spectral_workflows.inputs.dataset import Contents, DataError, Dataset, build_dataset, listing
from spectral_workflows.inputs.distributions import DISTRIBUTIONS
from spectral_workflows.inputs.readers import find_reader
from spectral_workflows.inputs.readers.official import RELEASES, cache_folder
from spectral_workflows.inputs.spec import InputSpec, Source

# The settings that every reader takes.
_PREPARATION: dict[str, Check] = {
    "classes": of_type("a label or a list of labels", list, tuple, int, str),
    "center": choice("samples", "features", "none"),
    "unit_norm": boolean,
}

_loaded: WeakValueDictionary[str, Dataset] = WeakValueDictionary()


def describe_input(entry: str, settings: Mapping[str, Any]) -> InputSpec:
    """Check an input and, for a file, read it. `settings` has a `kind` or a `path`, or else `entry` is the path."""
    given = {key: value for key, value in settings.items() if value is not None and key != "name"}
    with _naming_input(entry):
        kind = one_of("kind", given.pop("kind", "file"), [*DISTRIBUTIONS, *RELEASES, "file"])
        if kind not in DISTRIBUTIONS:
            return _describe_data(entry, kind, given)
        distribution = build(DISTRIBUTIONS[kind], "", given)
        return InputSpec(entry, asdict(distribution), kind, distribution, distinct_labels=distribution.classes())


def load_dataset(spec: InputSpec) -> Dataset | None:
    """The samples that `spec` describes, or None for a distribution."""
    if spec.source is None:
        return None
    if (dataset := _loaded.get(spec.content_hash)) is None:
        with _naming_input(spec.name):
            dataset = build_dataset(_read(spec.source), spec.source.classes, spec.center)
            if dataset.content_hash() != spec.content_hash:
                raise DataError("it changed while the sweep was starting")
        _loaded[spec.content_hash] = dataset
    return dataset


@contextmanager
def _naming_input(name: str) -> Iterator[None]:
    try:
        yield
    except (DataError, UsageError) as error:
        raise UsageError(f"grid.input {name}: {error}") from None


def _describe_data(entry: str, kind: str, given: dict[str, Any]) -> InputSpec:
    if kind == "file":
        location = str(given.pop("path", entry))
        name, path = str(Path(entry)) if location == entry else entry, _existing_file(location)
    else:
        name, path = entry, _resolved(str(given.pop("folder"))) if "folder" in given else cache_folder(kind)
    options = section("", given, {**find_reader(kind, path).settings, **_PREPARATION})
    center, unit_norm = options.pop("center", "samples"), options.pop("unit_norm", True)
    listed = options.pop("classes", ())
    classes = tuple(sorted({str(item) for item in (listed if isinstance(listed, list | tuple) else [listed])}))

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
    content_hash, shape = dataset.content_hash(), dataset.image_shape
    spec = InputSpec(name, parameters, content_hash, None, source, samples, features, center, unit_norm, summary, shape)
    if (labels := dataset.labels) is None:
        return spec
    return replace(spec, distinct_labels=len(set(labels.tolist())), real_labels=labels.dtype.kind == "f")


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
    return path


def _read(source: Source) -> Contents:
    try:
        return find_reader(source.kind, source.path).read(source.path, **dict(source.options))
    except UnicodeDecodeError:
        raise DataError("it is not UTF-8 text: save it as CSV in UTF-8") from None
    except OSError as error:
        raise DataError(f"it can't be read ({error})") from None
