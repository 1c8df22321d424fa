"""The limit law of a row: what identifies it, and how it is solved."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import spectral_core as sc
from spectral_workflows.grid.activations import ActivationChoice, build_activation
from spectral_workflows.grid.cell import Cell, Slot, compact, each_layer
from spectral_workflows.inputs import input_law


class LawKey(NamedTuple):
    """All that a limit law depends on. Rows with equal keys share one, in whatever cells they are."""

    source: Hashable
    kernel: str
    depth: int
    activations: tuple[ActivationChoice, ...]
    gammas: tuple[float, ...]
    learning_rates: tuple[float, ...]
    scales: tuple[bool, float, float]


@dataclass(frozen=True)
class SolvedLaw:
    """A law with what the store keeps of it, or the reason why there is none."""

    law: sc.LimitLaw | None
    note: str = ""
    residual: float = np.nan
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)


def law_keys(cell: Cell, slots: Iterable[Slot]) -> Iterator[LawKey]:
    spec = cell.input
    source: tuple[Hashable, ...] = (spec.name, spec.content_hash, *spec.parameters.items(), cell.gamma0)
    if cell.has_own_input_law:
        source += (cell.remove_pcs, cell.n, cell.seed)
    ratios, scales = cell.ratios, (cell.normalize, cell.weight_scale, cell.bias_scale)
    for kernel, layer in slots:
        if kernel != "ck":
            # The surrogate has the NTK's limit, whatever the number of outputs.
            yield LawKey(source, "ntk", layer, cell.activations, ratios, cell.learning_rates, scales)
        elif layer == 0:
            yield LawKey(source, "ck", 0, (), (), (), (True, 1.0, 0.0))
        else:
            yield LawKey(source, "ck", layer, compact(cell.activations[:layer]), compact(ratios[:layer]), (), scales)


def limit_law(key: LawKey, inputs: sc.MarchenkoPastur | sc.Empirical) -> sc.LimitLaw:
    if key.depth == 0:
        return sc.limit_spectrum("ck", inputs=inputs, gammas=[1.0], activation="identity", layer=0)
    normalize, weight_scale, bias_scale = key.scales
    return sc.limit_spectrum(
        key.kernel,
        inputs=inputs,
        gammas=each_layer(key.gammas, key.depth),
        activation=[build_activation(choice) for choice in each_layer(key.activations, key.depth)],
        learning_rates=each_layer(key.learning_rates, key.depth + 1) or None,
        normalize=normalize,
        weight_scale=weight_scale,
        bias_scale=bias_scale,
    )


def solve_law(key: LawKey, inputs: sc.MarchenkoPastur | sc.Empirical) -> SolvedLaw:
    """A law that is unknown, or past float64, is a result with a reason. One that fails to converge is an error."""
    try:
        law = limit_law(key, inputs)
    except (sc.NoLimitError, sc.PrecisionError) as reason:
        return SolvedLaw(None, str(reason))
    arrays: dict[str, NDArray[Any]] = {}
    note = ""
    # From the easiest to resolve to the hardest. What comes before a refusal is right, and is kept.
    try:
        arrays["curve_x"], arrays["curve_pdf"], arrays["curve_cdf"] = law.curve()
        arrays["atom_locations"], arrays["atom_masses"] = np.reshape(law.atoms, (-1, 2)).T
        arrays["support"] = np.ravel(law.support)
    except sc.PrecisionError as reason:
        note = str(reason)
    return SolvedLaw(law, note, law.residual if arrays else np.nan, arrays)


def distribution_law(cell: Cell) -> sc.MarchenkoPastur | sc.Empirical:
    assert cell.gamma0 is not None
    law = input_law(cell.input, cell.gamma0)
    assert law is not None, "every synthetic input has a law"
    return law


def sample_law(x: NDArray[Any]) -> sc.Empirical:
    """The spectrum of the samples' Gram matrix, by way of the smaller of XXᵀ and XᵀX."""
    x = np.asarray(x, dtype=np.float64)
    values = np.linalg.eigvalsh(x @ x.T if len(x) <= x.shape[1] else x.T @ x)
    # Removed PCs and duplicate samples leave zeros, which must form one atom and not a cloud of round-off.
    values[values < len(values) * np.finfo(float).eps * values[-1]] = 0
    return sc.Empirical(np.concatenate([np.zeros(len(x) - len(values)), values]))
