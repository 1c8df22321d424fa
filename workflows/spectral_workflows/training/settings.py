"""The settings under `grid.train`, checked without importing JAX."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from itertools import pairwise
from typing import Annotated, Any

from spectral_workflows.checks import at_least, boolean, build, choice, integer, real, require
from spectral_workflows.errors import UsageError

# One core's pace in float32, for a dry run's estimate.
FLOPS_PER_SECOND = 6e10
UPDATES_PER_SECOND = 3e8
START_SECONDS = 3.0


def _epochs(setting: str, value: Any) -> tuple[int, ...]:
    listed = value if isinstance(value, list | tuple) else [value]
    return tuple(sorted({integer(f"each epoch in {setting}", epoch, 0) for epoch in listed}))


@dataclass(frozen=True)
class TrainingSettings:
    """How one network is trained. docs/training.md describes each field."""

    epochs: Annotated[int, at_least(1)] = 100
    learning_rate: Annotated[float, real("above 0", lambda rate: rate > 0)] = 0.01
    batch_size: Annotated[int, at_least(1)] = 32
    optimizer: Annotated[str, choice("adam", "sgd")] = "adam"
    loss: Annotated[str, choice("squared", "cross_entropy")] = "squared"
    biases: Annotated[bool, boolean] = False
    output: Annotated[str, choice("linear", "activation")] = "linear"
    target: Annotated[str, choice("auto", "teacher", "classes", "values")] = "auto"
    record: Annotated[tuple[int, ...], _epochs] = ()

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


def training_settings(mapping: Mapping[str, Any]) -> TrainingSettings:
    """Check one point of the `grid.train` axes."""
    settings = build(TrainingSettings, "grid.train.", mapping)
    fits = settings.loss != "cross_entropy" or settings.target in ("auto", "classes")
    require(fits, "grid.train.target", "auto or classes when the loss is cross_entropy", settings.target)
    if not (find_spec("jax") and find_spec("optax")):
        raise UsageError("grid.train needs JAX and optax: install the extra kernel-spectra[train]")
    return settings
