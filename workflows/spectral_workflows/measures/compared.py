"""A user's kernel beside random networks of its own size: their distances from the law, and their outliers."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import spectral_core as sc
from spectral_core.arrays import Floats
from spectral_core.orthonormality import Orthonormality
from spectral_workflows.inputs import Samples, assumption_warning
from spectral_workflows.measures.agreement import comparison
from spectral_workflows.measures.base import Measure, Results
from spectral_workflows.measures.training import escaped

# An outlier is like a random network's if its distance from the bulk is within this factor of the range over the draws.
_LIKE = 1.5
# A piece of the law that holds no more eigenvalues than this is the outlier of one of the data's own.
_FEW = 3.5
# The mean's spike is looked for among this many of the largest eigenvalues.
_MOST_VECTORS = 100


def assumptions(sample_orthonormality: Orthonormality, n: int, samples: Samples) -> Results:
    """Without a sweep's advice, which is to change the samples: the user's network has had them already."""
    warning = assumption_warning(sample_orthonormality, n, samples)
    return {"note": re.sub("may be off: [^;]*", "may be off: judge by the random networks' distances", warning)}


def beside_random(
    law: sc.LimitLaw,
    eigenvalues: Floats,
    kernel: str,
    random_spectra: Floats,
    top_eigenvectors: Callable[[int], Floats] | None = None,
) -> Results:
    distances = [comparison(law, each, kernel, "float64") for each in random_spectra]
    results = {f"{name}_random": np.mean([each.get(name, np.nan) for each in distances]) for name in ("ks", "w1")}
    typical = np.median(random_spectra, axis=0)
    found, usual = escaped(law, eigenvalues, kernel), escaped(law, typical, kernel)
    if found is None or usual is None:
        return results
    bulk, placed, spike = _bulk(law, len(eigenvalues)), eigenvalues.copy(), len(eigenvalues) * law.overlap
    outside = np.isin(eigenvalues, found["escaped_eigenvalues"])
    above = int(np.count_nonzero(eigenvalues > bulk.max()))
    if top_eigenvectors and above and spike > bulk.max():
        # Training moves the mean's spike, which its eigenvector still shows. It counts as the random networks' own.
        overlaps = top_eigenvectors(min(above, _MOST_VECTORS)).sum(axis=0) ** 2 / len(eigenvalues)
        if overlaps.max() > 0.5:
            index = -1 - overlaps.argmax()
            results["mean_outlier"] = eigenvalues[index]
            placed[index], outside[index] = typical[np.abs(typical - spike).argmin()], False
    new = eigenvalues[outside & _unlike_random(placed, random_spectra, bulk)]
    listed = {"new_outliers": new, "random_outliers": usual["escaped_eigenvalues"]}
    return {**results, "new_outlier_count": new.size, **listed}


def _bulk(law: sc.LimitLaw, count: int) -> Floats:
    """The law's intervals and atoms that hold more than a few of `count` eigenvalues, as (low, high) pairs."""
    pieces = [(low, high, law.cdf(high) - law.cdf(low)) for low, high in law.support]
    pieces += [(location, location, mass) for location, mass in law.atoms]
    heaviest = max(mass for _, _, mass in pieces)
    return np.array([(low, high) for low, high, mass in pieces if mass >= min(_FEW / count, heaviest)])


def _unlike_random(eigenvalues: Floats, random_spectra: Floats, bulk: Floats) -> NDArray[np.bool_]:
    """Which eigenvalues lie off the bulk where the random networks have none. Each of theirs accounts for one."""

    def off_bulk(values: Floats, above: bool) -> Floats:
        distances = np.maximum(bulk[:, 0] - values[..., None], values[..., None] - bulk[:, 1]).min(axis=-1)
        return np.where((values > bulk.max()) == above, distances.clip(0), 0.0)

    unlike = np.zeros(len(eigenvalues), dtype=bool)
    for above in (True, False):
        ours, ranked = off_bulk(eigenvalues, above), -np.sort(-off_bulk(random_spectra, above))
        lows, highs = ranked.min(axis=0) / _LIKE, ranked.max(axis=0) * _LIKE
        for index in np.argsort(-ours)[: np.count_nonzero(ours)]:
            matches = np.flatnonzero((lows <= ours[index]) & (ours[index] <= highs))
            highs[matches[:1]], unlike[index] = 0, not matches.size
    return unlike


ASSUMPTIONS = Measure("assumptions", assumptions, standard=True)
BESIDE_RANDOM = Measure(
    "beside_random",
    beside_random,
    {
        "ks_random": "mean ks of random networks of the compared one's size",
        "w1_random": "mean w1 of random networks of the compared one's size",
        "random_outliers": "the eigenvalues of a typical such network that are outside the law",
        "mean_outlier": "the eigenvalue above the law's bulk whose eigenvector is mostly the constant one",
        "new_outlier_count": "eigenvalues outside the law where such networks have none",
        "new_outliers": "those eigenvalues",
    },
    standard=True,
)
