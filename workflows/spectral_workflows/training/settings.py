"""The settings under `grid.train`, checked without importing JAX."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

from spectral_workflows.errors import UsageError

CHOICES = {
    "optimizer": ("adam", "sgd"),
    "loss": ("squared", "cross_entropy"),
    "output": ("linear", "activation"),
    "target": ("auto", "teacher", "classes", "values"),
}

# One core's pace in float32, for a dry run's estimate.
FLOPS_PER_SECOND = 6e10
UPDATES_PER_SECOND = 3e8
START_SECONDS = 3.0


@dataclass(frozen=True)
class TrainingSettings:
    """How one network is trained. docs/training.md describes each field."""

    epochs: int = 100
    learning_rate: float = 0.01
    batch_size: int = 32
    optimizer: str = "adam"
    loss: str = "squared"
    biases: bool = False
    output: str = "linear"
    target: str = "auto"
    record: tuple[int, ...] = ()

    @property
    def recorded_epochs(self) -> tuple[int, ...]:
        """The epochs whose spectra are stored: the start, the end, and those asked for in between."""
        return tuple(sorted({0, self.epochs, *(epoch for epoch in self.record if epoch <= self.epochs)}))

    @property
    def columns(self) -> dict[str, str | int | float]:
        """The settings as the store's `train_*` columns."""
        record = ",".join(map(str, self.record))
        values: dict[str, Any] = asdict(self) | {"biases": int(self.biases), "record": record}
        return {f"train_{name}": value for name, value in values.items()}

    def seconds(self, n: int, d0: int, widths: Sequence[int]) -> float:
        """Roughly how long one core takes."""
        weights = _weight_count(d0, widths)
        epoch = 6 * n * weights / FLOPS_PER_SECOND + math.ceil(n / self.batch_size) * weights / UPDATES_PER_SECOND
        spectra = sum(2 * min(n, width) ** 2 * (n + width) for width in widths) + 4 * n * weights
        return START_SECONDS + self.epochs * epoch + len(self.recorded_epochs) * spectra / FLOPS_PER_SECOND

    def bytes(self, n: int, d0: int, widths: Sequence[int]) -> int:
        """Roughly the peak memory: five copies of the weights, the samples, the features and a Gram matrix."""
        widest = max(widths)
        features = 4 * n * sum(widths) + 8 * n * widest
        return 20 * _weight_count(d0, widths) + 24 * n * d0 + features + 16 * min(n, widest) ** 2


def _weight_count(d0: int, widths: Sequence[int]) -> int:
    return sum(before * after for before, after in pairwise([d0, *widths]))


def _is_whole(value: Any, least: int) -> bool:
    return type(value) is int and value >= least


def _require(name: str, value: Any, holds: bool, allowed: str) -> None:
    if not holds:
        raise UsageError(f"grid.train.{name} must be {allowed}, not {value!r}")


def training_settings(mapping: Mapping[str, Any]) -> TrainingSettings:
    """Check one point of the `grid.train` axes."""
    names = [field.name for field in fields(TrainingSettings)]
    for name in mapping:
        if name not in names:
            raise UsageError(f"grid.train.{name} is not a setting; choose from {', '.join(names)}")
    values = asdict(TrainingSettings()) | {name: value for name, value in mapping.items() if value is not None}

    for name in ("epochs", "batch_size"):
        _require(name, values[name], _is_whole(values[name], 1), "a whole number, 1 or more")
    rate = values["learning_rate"]
    _require("learning_rate", rate, type(rate) in (int, float) and 0 < rate < math.inf, "a positive number")
    _require("biases", values["biases"], type(values["biases"]) is bool, "true or false")
    for name, choices in CHOICES.items():
        _require(name, values[name], values[name] in choices, "one of " + ", ".join(choices))
    record = values["record"] if isinstance(values["record"], list | tuple) else [values["record"]]
    _require("record", record, all(_is_whole(epoch, 0) for epoch in record), "a list of epochs such as [1,10]")
    if values["loss"] == "cross_entropy":
        target = values["target"]
        _require("target", target, target in ("auto", "classes"), "auto or classes when the loss is cross_entropy")

    if not (find_spec("jax") and find_spec("optax")):
        raise UsageError("grid.train needs JAX and optax: install the extra kernel-spectra[train]")
    values.update(learning_rate=float(rate), record=tuple(sorted(set(record))))
    return TrainingSettings(**values)
