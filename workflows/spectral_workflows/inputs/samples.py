"""Draw a cell's n samples, and prepare them as in appendix J.1 of Fan and Wang."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from spectral_workflows.errors import UsageError
from spectral_workflows.inputs.dataset import Array, Column, Dataset
from spectral_workflows.inputs.distributions import Floats
from spectral_workflows.inputs.spec import InputSpec

if TYPE_CHECKING:
    from spectral_core import MarchenkoPastur, Teacher

# A sample that keeps less than this share of its norm is round-off, which must not be scaled up to a unit vector.
_VANISHED = 1e-9

HeldOut = tuple[Floats, Array | None] | None


@dataclass(frozen=True)
class Samples:
    """`x` is n × d₀. `rows` are the samples' places in the data set, and `columns` the features' in its file."""

    x: Floats
    labels: Array | None
    rows: NDArray[np.int64]
    image_shape: tuple[int, int, int] | None = None
    from_teacher: bool = False
    _held_out: Callable[[], HeldOut] = field(default=lambda: None, repr=False)
    columns: Sequence[Column] = field(default=(), repr=False)

    def held_out(self) -> HeldOut:
        """Unseen samples and their labels, prepared with the mean and PCs of `x`.

        They are a file's test set or else its rows that were not drawn, or n more draws of a distribution.
        """
        return self._held_out()

    def labelled_by(self, teacher: "Teacher", seed: np.random.SeedSequence) -> "Samples":
        """With the teacher's labels in place of any of their own, on the held-out samples too."""

        def held_out() -> HeldOut:
            if (found := self._held_out()) is None:
                return None
            return found[0], teacher.labels(np.vstack([self.x, found[0]]), seed)[len(self.x) :]

        return replace(self, labels=teacher.labels(self.x, seed), from_teacher=True, _held_out=held_out)


def input_law(spec: InputSpec, gamma0: float | None, remove_pcs: int = 0) -> "MarchenkoPastur | None":
    """The limit law of G₀, or None if the theory should take the spectrum of the drawn samples."""
    if spec.distribution is None or remove_pcs:
        return None
    from spectral_core import Empirical, MarchenkoPastur

    assert gamma0 is not None
    covariance = spec.distribution.limit_covariance(gamma0)
    return MarchenkoPastur(gamma0, covariance=None if covariance is None else Empirical(*covariance))


def check_draw(spec: InputSpec, n: int, gamma0: float | None, remove_pcs: int) -> None:
    """Refuse sizes that `draw_samples` can't serve. It reads nothing, so a whole grid can be checked first."""
    d0 = spec.dimension(n, gamma0)
    if spec.distribution is None and n > spec.samples:
        kept = f" in classes:[[{spec.parameters['classes']}]]" if "classes" in spec.parameters else ""
        raise UsageError(f"grid.n is {n}, but {spec.name} has only {spec.samples} samples{kept}")
    if spec.distribution is not None and d0 < (fewest := spec.distribution.fewest_features()):
        raise UsageError(f"grid.input {spec.name} needs at least {fewest} features, but n / gamma0 gives {d0}")
    rank = min(n - (spec.center == "features" or spec.standardize), d0 - (spec.center == "samples"))
    if remove_pcs and remove_pcs >= rank:
        raise UsageError(
            f"grid.remove_pcs is {remove_pcs}, but must be below {rank}, the rank of {n} samples of {spec.name}"
        )


def draw_samples(
    spec: InputSpec,
    dataset: Dataset | None,
    n: int,
    gamma0: float | None,
    remove_pcs: int,
    seed: np.random.SeedSequence,
) -> Samples:
    """n samples of a distribution, or n rows of a data set without replacement, less their leading PCs."""
    check_draw(spec, n, gamma0, remove_pcs)
    rng = np.random.default_rng(seed)
    if dataset is not None:
        return _draw_rows(spec, dataset, np.sort(rng.permutation(len(dataset.x))[:n]), remove_pcs)

    distribution, d0, rows = spec.distribution, spec.dimension(n, gamma0), np.arange(n)
    assert distribution is not None
    x, labels = distribution.draw(rng, n, d0)
    pcs, test_seed = _leading_pcs(x, remove_pcs), int(rng.integers(2**63))

    def held_out() -> HeldOut:
        x_test, test_labels = distribution.draw(np.random.default_rng(test_seed), n, d0)
        return _without(pcs, x_test, spec, rows), test_labels

    return Samples(_without(pcs, x, spec, rows), labels, rows, _held_out=held_out)


def _draw_rows(spec: InputSpec, dataset: Dataset, rows: NDArray[np.int64], remove_pcs: int) -> Samples:
    drawn, by_feature = dataset.x[rows], spec.center == "features" or spec.standardize
    mean = drawn.mean(axis=0, dtype=np.float64) if by_feature else None
    scale = _deviations(drawn) if spec.standardize else None
    x = _prepared(drawn, mean, scale, spec, rows)
    pcs = _leading_pcs(x, remove_pcs)

    def held_out() -> HeldOut:
        if dataset.x_test is not None:
            pool, labels, others = dataset.x_test, dataset.test_labels, np.arange(len(dataset.x_test))
        else:
            pool, labels, others = dataset.x, dataset.labels, np.setdiff1d(np.arange(len(dataset.x)), rows)
        if not len(others):
            return None
        x_test = _without(pcs, _prepared(pool[others], mean, scale, spec, others), spec, others)
        return x_test, None if labels is None else labels[others]

    labels = None if dataset.labels is None else dataset.labels[rows]
    x = _without(pcs, x, spec, rows)
    return Samples(x, labels, rows, dataset.image_shape, _held_out=held_out, columns=dataset.columns)


def _deviations(raw: Array) -> Floats:
    """Of each feature. That of a constant one is infinite, so that dividing by it gives 0 and not round-off."""
    x = raw.astype(np.float64)
    span = np.ptp(x, axis=0)
    # In units of the span, no square overflows or underflows.
    return np.where(span > 0, span * (x / np.where(span > 0, span, np.inf)).std(axis=0), np.inf)


def _prepared(
    raw: Array, mean: Floats | None, scale: Floats | None, spec: InputSpec, rows: NDArray[np.int64]
) -> Floats:
    x = raw.astype(np.float64)
    if mean is not None:
        x -= mean
    if scale is not None:
        x /= scale
    if spec.center == "samples":
        x -= x.mean(axis=1, keepdims=True)
    if spec.unit_norm:
        # Dividing by the largest entry first keeps the squares from overflowing or underflowing.
        largest = np.maximum(x.max(axis=1), -x.min(axis=1))
        _check_left(largest > 0, "centring", spec, rows)
        x /= largest[:, None]
        x /= _norms(x)[:, None]
    return x


def _leading_pcs(x: Floats, count: int) -> Floats | None:
    """The top eigenvectors of the features' Gram matrix, as columns.

    The mean sample is not subtracted first: it is usually the largest of the directions that have to go.
    """
    if not count:
        return None
    from spectral_core.gram import Gram

    return Gram.of_samples(x.T).top_eigenpairs(count)[1]


def _without(pcs: Floats | None, x: Floats, spec: InputSpec, rows: NDArray[np.int64]) -> Floats:
    if pcs is None:
        return x
    before = _norms(x)
    x -= (x @ pcs) @ pcs.T
    if spec.unit_norm:
        after = _norms(x)
        _check_left(after > _VANISHED * before, f"grid.remove_pcs={pcs.shape[1]}", spec, rows)
        x /= after[:, None]
    return x


def _norms(x: Floats) -> Floats:
    norms: Floats = np.sqrt(np.einsum("ij,ij->i", x, x))
    return norms


def _check_left(left: NDArray[np.bool_], step: str, spec: InputSpec, rows: NDArray[np.int64]) -> None:
    if not left.all():
        raise UsageError(f"grid.input {spec.name}: {step} leaves nothing of sample {rows[left.argmin()]}")
