"""Condition numbers, outliers and regression figures of a cell's rows, each predicted and simulated."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

import spectral_core as sc
from spectral_core.arrays import Floats
from spectral_core.model.inputs import eigenvalue_round_off
from spectral_core.predictions.regression import predict_from_spectrum
from spectral_core.predictions.ridge import label_weights, measure_from_spectrum
from spectral_workflows.inputs import Samples

LawAt = Callable[[str, int, sc.Empirical], sc.LimitLaw]
Spectrum = tuple[Floats, Floats]


class Predictions:
    """For one cell. `law_at(kernel, layer, inputs)` is a limit law of its network on other inputs."""

    def __init__(
        self, law_at: LawAt, run: sc.Simulation | None, samples: Samples | None, spikes: int, ridges: Sequence[float]
    ) -> None:
        self._law_at, self._run, self._samples, self._spikes, self._ridges = law_at, run, samples, spikes, ridges
        self._strongest: dict[tuple[str, int], Floats] = {}
        self._bulk_laws: dict[tuple[str, int], sc.LimitLaw] = {}
        self._partners: dict[tuple[str, int], Floats] = {}

    def row(self, kernel: str, layer: int, law: sc.LimitLaw | None) -> tuple[dict[str, Any], dict[str, Floats]]:
        """The row's columns and arrays."""
        columns: dict[str, Any] = {}
        arrays: dict[str, Floats] = {}
        run, run_layer = self._run, layer if kernel == "ck" else None
        if law is not None:
            with suppress(sc.PrecisionError):  # Its edges aren't resolved, which the row's note says already.
                columns["bulk_condition_number"] = law.condition_number
        if run is not None:
            columns["condition_number"] = _condition_number(run.eigenvalues(kernel, run_layer))
        if not (self._spikes or self._ridges) or (kernel, layer) == ("ck", 0):
            return columns, arrays

        simulated = None
        if run is not None and len(run.eigenvalues(kernel, run_layer)) == run.n:
            simulated = _eigh(run.matrix(kernel, run_layer))
        elif run is not None:
            columns["note"] = "outliers and regression figures are simulated for an NTK of one output only"
        if self._spikes:
            arrays |= self._outliers(kernel, layer, law is not None, simulated)
            # The strongest spike's figures are columns too, so that they can be queried.
            columns |= {f"top_{name}": values[0].item() for name, values in arrays.items()}
        if self._ridges:
            assert self._samples is not None
            targets, remark = _targets(self._samples)
            arrays |= self._regression(law, simulated, targets)
            columns.setdefault("note", remark)
        return columns, arrays

    @cached_property
    def _input(self) -> Spectrum:
        assert self._samples is not None
        x = np.asarray(self._samples.x, dtype=np.float64)
        return _eigh(x @ x.T)

    @cached_property
    def _bulk(self) -> sc.Empirical:
        values = self._input[0]
        if self._spikes >= len(values):
            raise ValueError(f"spikes={self._spikes} must be below n={len(values)}")
        return sc.Empirical(values[: -self._spikes])

    def _predicted_outliers(self, kernel: str, layer: int) -> Floats:
        """(spike, 2): location and overlap of each spike's outlier of most overlap; NaN and 0 if it has none."""
        if (kernel, layer) not in self._strongest:
            law = self._bulk_laws[kernel, layer] = self._law_at(kernel, layer, self._bulk)
            spikes = self._input[0][::-1][: self._spikes]
            found = sorted(sc.outliers(law, np.maximum(spikes, 0)), key=lambda outlier: outlier.overlap)
            best = {outlier.spike: (outlier.location, outlier.overlap) for outlier in found}
            self._strongest[kernel, layer] = np.array([best.get(spike, (np.nan, 0)) for spike in spikes])
        return self._strongest[kernel, layer]

    def _simulated_outliers(self, kernel: str, layer: int, spectrum: Spectrum | None = None) -> Floats:
        """(spike, 2): eigenvalue and overlap of the kernel's eigenvector that is most like each spike's."""
        assert self._run is not None
        if (kernel, layer) not in self._partners:
            values, vectors = spectrum or _eigh(self._run.matrix(kernel, layer))
            overlaps = (self._input[1][:, ::-1][:, : self._spikes].T @ vectors) ** 2
            partners = linear_sum_assignment(overlaps, maximize=True)[1]
            # Equal spikes mix their eigenvectors, so the overlap is taken with all of them together.
            self._partners[kernel, layer] = np.stack([values[partners], overlaps[:, partners].sum(axis=0)], axis=1)
        return self._partners[kernel, layer]

    def _outliers(self, kernel: str, layer: int, has_law: bool, simulated: Spectrum | None) -> dict[str, Floats]:
        arrays = {"spike": self._input[0][::-1][: self._spikes]}
        if simulated is not None:
            found = self._simulated_outliers(kernel, layer, simulated)
            arrays["outlier_simulated"], arrays["overlap_simulated"] = found.T
        if has_law:
            arrays["outlier_predicted"], arrays["overlap_predicted"] = self._predicted_outliers(kernel, layer).T
        if has_law and kernel == "ck":
            layers = range(1, layer + 1)
            arrays["sinking_layer_predicted"] = _first(
                np.isnan([self._predicted_outliers("ck", k)[:, 0] for k in layers])
            )
            if simulated is not None:
                densities = [self._bulk_laws["ck", k].pdf(self._simulated_outliers("ck", k)[:, 0]) for k in layers]
                arrays["sinking_layer_simulated"] = _first(np.array(densities) > 0)
        return arrays

    def _regression(self, law: sc.LimitLaw | None, simulated: Spectrum | None, labels: Floats) -> dict[str, Floats]:
        routes = {}
        if law is not None:
            values, vectors = self._input
            routes["predicted"] = predict_from_spectrum(law, values, label_weights(vectors, labels), self._ridges)
        if simulated is not None:
            values, vectors = simulated
            # Every simulated kernel is positive semidefinite; a negative eigenvalue is round-off.
            routes["simulated"] = measure_from_spectrum(values.clip(0), label_weights(vectors, labels), self._ridges)
        return {"ridges": np.array(self._ridges, dtype=np.float64)} | {
            f"{field.name}_{route}": getattr(figures, field.name)
            for route, figures in routes.items()
            for field in fields(figures)[1:]
        }


def _eigh(matrix: Any) -> Spectrum:
    values, vectors = np.linalg.eigh(np.asarray(matrix, dtype=np.float64))
    return values, vectors


def _first(sunk: NDArray[np.bool_]) -> Floats:
    """For each spike (column), the first layer (row, from 1) where it has sunk; NaN if there is none."""
    return np.where(sunk.any(axis=0), sunk.argmax(axis=0) + 1, np.nan)


def _condition_number(eigenvalues: Floats) -> float:
    singular = eigenvalues[0] <= eigenvalue_round_off(eigenvalues)
    return np.inf if singular else float(eigenvalues[-1] / eigenvalues[0])


def _targets(samples: Samples) -> tuple[Floats, str]:
    """Real targets as they are; classes as -1 for the lower half and +1 for the upper; else -1 and +1 in turn."""
    labels = samples.labels
    if labels is None:
        return np.resize([-1.0, 1.0], len(samples.x)), ""
    if labels.dtype.kind == "f":
        return labels.astype(np.float64), ""
    classes, index = np.unique(labels, return_inverse=True)
    remark = "the regression figures take the labels as classes: -1 for the lower half of them, and +1 for the upper"
    return np.where(index < len(classes) / 2, -1.0, 1.0), remark * (len(classes) > 2)
