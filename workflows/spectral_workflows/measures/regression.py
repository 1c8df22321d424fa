"""Ridge regression with a row's kernel, predicted and simulated."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import spectral_core as sc
from spectral_core.arrays import Floats
from spectral_core.predictions.regression import predict_from_spectrum
from spectral_core.predictions.ridge import label_weights, measure_from_spectrum
from spectral_workflows.inputs import Samples
from spectral_workflows.measures.base import Measure, Results, any_kernel, by_route

ONE_OUTPUT_ONLY = "outliers and regression figures are simulated for an NTK of one output only"
_AS_CLASSES = "the regression figures take the labels as classes: -1 for the lower half of them, and +1 for the upper"
_SCORES = {
    "effective_dimension": "Tr K(K + ridge)⁻¹",
    "log_determinant": "log det(K + ridge)",
    "training_error": "mean squared residual of ridge regression",
    "gcv": "generalised cross-validation score",
    "evidence": "log marginal likelihood of a Gaussian process",
}


def regression_at(ridges: Sequence[float]) -> Measure:
    return replace(REGRESSION, settings={"ridges": tuple(ridges)})


def regression(
    ridges: Sequence[float],
    y: Floats,
    samples: Samples,
    input_eigenpairs: tuple[Floats, Floats],
    epoch: int = 0,
    law: sc.LimitLaw | None = None,
    eigenpairs: tuple[Floats, Floats] | None = None,
) -> Results:
    many_classes = samples.labels is not None and samples.labels.dtype.kind != "f" and len(set(samples.labels)) > 2
    routes, note = {}, _AS_CLASSES * many_classes
    if law is not None and not epoch:  # The law is that of a random network.
        values, vectors = input_eigenpairs
        routes["predicted"] = predict_from_spectrum(law, values, label_weights(vectors, y), ridges)
    if eigenpairs is not None and len(eigenpairs[0]) == len(y):
        values, vectors = eigenpairs
        # Every simulated kernel is positive semidefinite; a negative eigenvalue is round-off.
        routes["simulated"] = measure_from_spectrum(values.clip(0), label_weights(vectors, y), ridges)
    elif eigenpairs is not None:
        note = ONE_OUTPUT_ONLY
    scores = {f"{name}_{route}": getattr(found, name) for route, found in routes.items() for name in _SCORES}
    return {"ridges": np.array(ridges), "note": note, **scores}


def regression_targets(samples: Samples) -> Floats:
    """Real targets as they are; classes as -1 for the lower half and +1 for the upper; else -1 and +1 in turn."""
    if samples.labels is None:
        return np.resize([-1.0, 1.0], len(samples.x))
    if samples.labels.dtype.kind == "f":
        return samples.labels.astype(np.float64)
    classes, index = np.unique(samples.labels, return_inverse=True)
    return np.where(index < len(classes) / 2, -1.0, 1.0)


REGRESSION = Measure(
    "regression",
    regression,
    {"ridges": "ridges of the regression", **by_route(_SCORES)},
    any_kernel,
    along="ridge",
    coordinates=("ridges",),
)
