"""How well a row's limit law fits, and whether it should."""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

import spectral_core as sc
from spectral_core.arrays import Floats
from spectral_core.model.inputs import eigenvalue_round_off
from spectral_core.model.network import Network
from spectral_core.orthonormality import Orthonormality
from spectral_core.predictions.stability import norm_warning
from spectral_workflows.inputs import assumption_warning
from spectral_workflows.measures.base import Measure, Results, untrained, untrained_kernel


def comparison(
    law: sc.LimitLaw, eigenvalues: Floats, kernel: str, dtype: str, simulation: sc.Simulation | None = None
) -> Results:
    """Distances are taken without the law's shift, which they don't depend on and which may swamp the bulk."""
    if simulation is None:  # Training finds its eigenvalues in float64.
        values, dtype = eigenvalues - law.shift, "float64"
    else:
        # The simulator keeps the surrogate's shift apart. Adding it and taking it off again would lose the bulk.
        values = simulation.eigenvalues(kernel, shifted=True) if kernel == "surrogate" else eigenvalues - law.shift
    bulk, results = law.shifted(), dict[str, float | str]()
    try:
        results["w1"] = sc.wasserstein_distance(bulk, values) / law.mean()
        results["ks"] = sc.ks_distance(bulk, values, dtype=dtype)
    except sc.PrecisionError as reason:
        results["note"] = str(reason)
    return results


def assumptions(sample_orthonormality: Orthonormality, n: int) -> Results:
    return {"note": assumption_warning(sample_orthonormality, n)}


def stability(network: Network, layer: int, memo: dict[Any, Any]) -> Results | None:
    """Of the layers up to this one. Those of a network that is stable as a whole need no look of their own."""
    if "stability" not in memo:
        memo["stability"] = norm_warning(network)
    return {"note": norm_warning(replace(network, layers=network.layers[:layer]))} if memo["stability"] else None


def orthonormality(simulation: sc.Simulation, kernel: str, layer: int) -> Results | None:
    return asdict(simulation.orthonormality(layer)) if kernel == "ck" else None


def conditioning(law: sc.LimitLaw | None = None, eigenvalues: Floats | None = None) -> Results:
    results = {}
    if law is not None:
        with suppress(sc.PrecisionError):  # Its edges aren't resolved, which the row's note says already.
            results["bulk_condition_number"] = law.condition_number
    if eigenvalues is not None:
        singular = eigenvalues[0] <= eigenvalue_round_off(eigenvalues)
        results["condition_number"] = np.inf if singular else float(eigenvalues[-1] / eigenvalues[0])
    return results


COMPARISON = Measure("comparison", comparison, standard=True)
ASSUMPTIONS = Measure("assumptions", assumptions, applies=untrained, standard=True)
STABILITY = Measure("stability", stability, applies=untrained_kernel, standard=True)
ORTHONORMALITY = Measure("orthonormality", orthonormality, applies=untrained, standard=True)
CONDITIONING = Measure(
    "conditioning",
    conditioning,
    {
        "bulk_condition_number": "ratio of the limit law's ends",
        "condition_number": "ratio of the largest simulated eigenvalue to the least",
    },
    untrained,
    standard=True,
)
