"""Check the ``grid`` section, axis by axis."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spectral_workflows import checks
from spectral_workflows.config.activations import activation_choice
from spectral_workflows.config.compose import group_options, read_option
from spectral_workflows.config.entries import axis_entries, combinations, listed
from spectral_workflows.config.grammar import names_a_file
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.axes import AXES, MAX_DEPTH, Grid, Rule
from spectral_workflows.inputs import InputSpec, describe_input

GRID_KEYS = (*AXES, "zip", "exclude")
_DEFAULT_GAMMA = 0.5
_PER_LAYER = ("activation", "gamma", "width", "learning_rates")


def read_grid(section: Mapping[str, Any], simulate: Any, scale: float, folders: Sequence[Path]) -> Grid:
    values = dict(section)
    if values["gamma"] is not None and values["width"] is not None:
        raise UsageError("grid.gamma and grid.width are both set: give only one, since gamma is n / width")
    if values["width"] is None and values["gamma"] is None:
        values["gamma"] = _DEFAULT_GAMMA
    unused = "width" if values["width"] is None else "gamma"

    reader = _AxisReader(scale, folders)
    axes = {name: reader.read(name, values[name], f"grid.{name}") for name in AXES if name != unused}
    if False not in axes["normalize"] and (axes["weight_scale"], axes["bias_scale"]) != ((1.0,), (0.0,)):
        raise UsageError("grid.weight_scale and grid.bias_scale are for uncentred networks: set grid.normalize=false")
    excluded = _read_rules("grid.exclude", values["exclude"] or [], axes, reader)
    return Grid(axes, _read_zip(values["zip"], axes), excluded, _read_simulate(simulate, axes, reader))


@dataclass(frozen=True)
class _AxisReader:
    scale: float
    folders: Sequence[Path]

    def read(self, name: str, value: Any, setting: str) -> tuple[Any, ...]:
        check = self._checker(name)
        checked: list[Any] = []
        for entry in axis_entries(setting, value):
            if isinstance(entry, list) and name in _PER_LAYER:
                checked.append(tuple(check(setting, item) for item in _layers(name, setting, entry)))
            elif isinstance(entry, dict) and name in ("activation", "input", "train"):
                checked += [check(setting, choice) for choice in combinations(setting, entry, whole=["record"])]
            else:
                checked.append(check(setting, entry))
        return tuple(checked)

    def _checker(self, name: str) -> Callable[[str, Any], Any]:
        checkers: dict[str, Callable[[str, Any], Any]] = {
            "input": self._input,
            "gamma0": checks.number,
            "remove_pcs": lambda setting, value: checks.integer(setting, value, 0),
            "activation": activation_choice,
            "normalize": checks.boolean,
            "weight_scale": checks.number,
            "bias_scale": lambda setting, value: checks.number(setting, value, zero_allowed=True),
            "gamma": checks.number,
            "width": lambda setting, value: self._size(setting, value, 1),
            "depth": lambda setting, value: checks.integer(setting, value, 1, MAX_DEPTH),
            "learning_rates": lambda setting, value: checks.number(setting, value, zero_allowed=True),
            "outputs": lambda setting, value: checks.integer(setting, value, 1),
            "dtype": lambda setting, value: checks.one_of(setting, value, ("float64", "float32")),
            "train": _training,
            "n": lambda setting, value: self._size(setting, value, 2),
            "seed": lambda setting, value: checks.integer(setting, value, 0),
        }
        return checkers[name]

    def _size(self, setting: str, value: Any, least: int) -> int:
        return max(least, round(checks.integer(setting, value, least) * self.scale))

    def _input(self, setting: str, entry: Any) -> InputSpec:
        names = group_options(self.folders, "input")
        settings = dict(entry) if isinstance(entry, dict) else {"name" if entry in names else "path": entry}
        if ("name" in settings) == ("path" in settings):
            raise UsageError(f"{setting}: a mapping needs either a name or a path, as in {{name:student_t,dof:5}}")
        if "name" in settings:
            source = checks.one_of(f"{setting}.name", settings.pop("name"), names)
            settings = {**read_option(self.folders, "input", source), **settings}
        elif not isinstance(source := settings.pop("path"), str) or not names_a_file(source):
            raise UsageError(
                f"{setting}: there is no file {str(source)!r}; give a data file or one of {', '.join(names)}"
            )
        return describe_input(source, settings)


def _layers(name: str, setting: str, entry: list[Any]) -> list[Any]:
    layers = listed(setting, entry)
    extra = name == "learning_rates"  # The output layer has a rate too.
    if not 1 <= len(layers) - extra <= MAX_DEPTH:
        raise UsageError(
            f"{setting}: a per-layer list needs from {1 + extra} to {MAX_DEPTH + extra:,} entries, not {len(layers)}"
        )
    return layers


def _training(setting: str, entry: Any) -> Any:
    if entry is None:
        return None
    if not isinstance(entry, dict):
        raise UsageError(f"{setting} must be null or a mapping such as {{epochs:10}}, not {entry!r}")
    from spectral_workflows.training.settings import training_settings

    return training_settings(entry)


def _read_zip(value: Any, axes: Mapping[str, tuple[Any, ...]]) -> tuple[tuple[str, ...], ...]:
    entries = listed("grid.zip", value or [])
    groups = entries if all(isinstance(entry, list) for entry in entries) else [entries]
    zipped = tuple(tuple(checks.one_of("each axis in grid.zip", name, axes) for name in group) for group in groups)
    names = [name for group in zipped for name in group]
    if len(set(names)) < len(names):
        raise UsageError(f"grid.zip may name each axis once, not {', '.join(names)}")
    for group in zipped:
        if len(group) < 2:
            raise UsageError(
                "grid.zip must tie at least two axes together, as in [n,width] or [[n,width],[depth,seed]]"
            )
        if len({len(axes[name]) for name in group}) > 1:
            lengths = ", ".join(f"{name} has {len(axes[name])}" for name in group)
            raise UsageError(f"grid.zip needs axes with the same number of values, but {lengths}")
    return zipped


def _read_simulate(value: Any, axes: Collection[str], reader: _AxisReader) -> tuple[Rule, ...]:
    if isinstance(value, bool):
        return ({},) if value else ()  # A rule that names no axis matches every cell.
    if not isinstance(value, list | dict):
        raise UsageError(f"simulate must be true or false, or rules such as [{{depth:2,n:150}}], not {value!r}")
    return _read_rules("simulate", value, axes, reader)


def _read_rules(setting: str, value: Any, axes: Collection[str], reader: _AxisReader) -> tuple[Rule, ...]:
    rules = []
    for rule in listed(setting, value):
        if not isinstance(rule, dict) or not rule:
            raise UsageError(f"{setting} must hold mappings such as {{activation:relu,depth:4}}, not {rule!r}")
        checks.known_keys(f"{setting}.", rule, AXES)
        for unused in rule.keys() - axes:
            raise UsageError(f"{setting} names {unused}, but grid.{unused} is not set: name the one that is")
        rules.append({name: reader.read(name, values, f"{setting}.{name}") for name, values in rule.items()})
    return tuple(rules)
