"""One point of a grid: its parameters, its hashes and its random streams."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from numpy.random import SeedSequence

import spectral_core
from spectral_workflows.grid.activations import ActivationChoice
from spectral_workflows.grid.request import Request
from spectral_workflows.inputs import InputSpec

if TYPE_CHECKING:
    from spectral_workflows.training.settings import TrainingSettings

T = TypeVar("T")
Columns = dict[str, str | int | float]
#: A kernel and a layer: the place of a row within its cell.
Slot = tuple[str, int]

# A parameter at its value here stays out of the hashes, so that adding a parameter leaves old cells valid.
# Never change an entry: every stored key depends on it.
_FIXED_DEFAULTS: Columns = {
    "remove_pcs": 0,
    "outputs": 1,
    "learning_rates": "1",
    "dtype": "float64",
    "normalize": 1,
    "weight_scale": 1.0,
    "bias_scale": 0.0,
}
_DIGITS = 32
_canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


class Cell(NamedTuple):
    """The requested parameters. A per-layer tuple has one entry when all layers agree."""

    input: InputSpec
    gamma0: float | None  # None for a file.
    remove_pcs: int
    activations: tuple[ActivationChoice, ...]
    normalize: bool
    weight_scale: float
    bias_scale: float
    gammas: tuple[float, ...]  # One of these two is empty.
    widths: tuple[int, ...]
    depth: int
    learning_rates: tuple[float, ...]
    n: int
    seed: int
    outputs: int
    dtype: str
    train: "TrainingSettings | None"
    simulate: bool  # Not a parameter: a simulated row supersedes the same cell's theory.

    @property
    def ratios(self) -> tuple[float, ...]:
        """n / width as requested, which is what the theory takes."""
        return self.gammas or tuple(self.n / width for width in self.widths)

    @property
    def actual_widths(self) -> tuple[int, ...]:
        return each_layer(self.widths or tuple(round(self.n / gamma) for gamma in self.gammas), self.depth)

    @property
    def d0(self) -> int:
        return self.input.dimension(self.n, self.gamma0)

    @property
    def has_own_input_law(self) -> bool:
        """Whether the theory takes the spectrum of the very samples that the cell draws."""
        return self.gamma0 is None or self.remove_pcs > 0

    def parameters(self) -> Columns:
        """The store's columns for this cell, less those at their fixed defaults."""
        size_name, sizes = ("gamma", self.gammas) if self.gammas else ("width", self.widths)
        optional: Columns = {
            "remove_pcs": self.remove_pcs,
            "outputs": self.outputs,
            "learning_rates": as_text(self.learning_rates),
            "dtype": self.dtype,
            "normalize": int(self.normalize),
            "weight_scale": self.weight_scale,
            "bias_scale": self.bias_scale,
        }
        return {
            "activation": ",".join(choice.name for choice in self.activations),
            "depth": self.depth,
            **({size_name: sizes[0]} if len(sizes) == 1 else {f"{size_name}s": as_text(sizes)}),
            **self._input_parameters(),
            "n": self.n,
            "seed": self.seed,
            **{name: value for name, value in optional.items() if value != _FIXED_DEFAULTS[name]},
            **(self.train.columns if self.train else {}),
        }

    def key(self) -> str:
        """Identifies the parameters. A later row with the same key supersedes an earlier one."""
        return _digest(self.parameters())

    def basis(self) -> str:
        """Identifies the numerics, the data and a user's code. Rows that differ in it must not be averaged."""
        source = "".join(choice.source_hash for choice in self.activations)
        return _basis_digest(spectral_core.NUMERICS_VERSION, self.input.content_hash, source)

    def result_hash(self, key: str, request: Request) -> str:
        """Identifies all that decides the result: the store's ``cell``."""
        return result_hash(key, self.basis(), request)

    def slots(self, request: Request) -> list[Slot]:
        """The rows that ``request`` wants of this cell. A trained cell has them at each recorded epoch."""
        first_layer = self.depth if not request.all_layers else 1 if self.train else 0
        ck = [("ck", layer) for layer in range(first_layer, self.depth + 1)]
        if self.train:
            return ck
        tangent = ("ntk", "surrogate") if self.normalize else ("ntk",)
        return ck * ("ck" in request.kernels) + [(name, self.depth) for name in tangent if name in request.kernels]

    def spikes(self, request: Request) -> int:
        """How many leading eigenvalues of the input count as isolated: by default, as many as it plants."""
        if request.spikes is not None:
            return request.spikes
        if self.input.distribution is None or self.gamma0 is None:
            return 0
        return max(0, min(self.input.distribution.spikes(self.gamma0) - self.remove_pcs, self.n - 1))

    def draws_samples(self, request: Request) -> bool:
        return bool(self.simulate or self.has_own_input_law or request.ridges or self.spikes(request))

    def sample_stream(self) -> SeedSequence:
        """The same for every network, and for any copy of a file, whatever its name or format."""
        return _stream("samples", self._sample_identity())

    def weight_stream(self) -> SeedSequence:
        """The same for networks of one shape on the same samples, so that comparisons between them are paired."""
        return _stream("weights", {**self._sample_identity(), "widths": self.actual_widths})

    def _input_parameters(self) -> Columns:
        return {
            "input": self.input.name,
            **{f"input_{name}": value for name, value in self.input.parameters.items()},
            **({} if self.gamma0 is None else {"gamma0": self.gamma0}),
        }

    def _sample_identity(self) -> dict[str, Any]:
        return {**(self._input_parameters() if self.input.synthetic else {}), "n": self.n, "seed": self.seed}


def result_hash(key: str, basis: str, request: Request) -> str:
    return hashlib.sha256((key + basis + _request_digest(request)).encode()).hexdigest()[:_DIGITS]


def compact(values: Sequence[T]) -> tuple[T, ...]:
    """One entry if all layers agree, so that both spellings of an even network are one cell."""
    return tuple(values[:1] if values.count(values[0]) == len(values) else values)


def each_layer(values: tuple[T, ...], count: int) -> tuple[T, ...]:
    return values * count if len(values) == 1 else values


def as_text(values: Iterable[float]) -> str:
    return ",".join([f"{value:.12g}" for value in values])


def describe(cell: Cell) -> str:
    return " ".join(f"{name}={value}" for name, value in cell.parameters().items())


def _digest(values: dict[str, Any]) -> str:
    return hashlib.sha256(_canonical_json(values).encode()).hexdigest()[:_DIGITS]


@lru_cache(maxsize=1024)
def _basis_digest(numerics: int, content: str, source: str) -> str:
    return _digest({"numerics": numerics, "content": content, "source": source})


@lru_cache(maxsize=16)
def _request_digest(request: Request) -> str:
    deciding = {"spikes": request.spikes, "ridges": request.ridges, "extras": request.extras}
    return _digest({name: value for name, value in deciding.items() if value not in (None, ())})


def _stream(purpose: str, values: dict[str, Any]) -> SeedSequence:
    return SeedSequence(int(_digest({"stream": purpose, **values}), 16))
