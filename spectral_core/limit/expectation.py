"""Integrals against a law, as integrals of its quantile function over the levels of the cdf."""

from collections.abc import Callable
from typing import Any

import numpy as np

from spectral_core.arrays import Floats
from spectral_core.limit.distribution import PiecewiseLaw
from spectral_core.limit.pieces import Kind

_TOLERANCE = 1e-10


def integrate(
    law: PiecewiseLaw, f: Callable[[Floats], Floats], low: float, high: float, options: dict[str, Any]
) -> tuple[float, float]:
    """∫ f dμ and the mass over low ≤ x ≤ high, in the chain's units. `options` are those of `quad`."""
    from scipy.integrate import quad  # Slow to import.

    pieces = law.pieces
    start, stop = np.clip([pieces.cdf_low, pieces.cdf_high], *law.pdf_and_cdf(np.array([low, high]))[1])
    inside = (low <= pieces.low) & (pieces.high <= high)
    mass = np.where(inside, pieces.cdf_high - pieces.cdf_low, stop - start)
    atom, unresolved = (mass > 0) & (pieces.kind == Kind.ATOM), (mass > 0) & (pieces.kind >= Kind.UNRESOLVED)
    smooth = (mass > 0) & ~atom & ~unresolved

    # Where in an unresolved piece its mass lies doesn't matter if f hardly changes across it.
    near, far = f(pieces.low[unresolved] + 1e-6 * (pieces.high - pieces.low)[unresolved]), f(pieces.high[unresolved])
    law.refuse_unresolved(np.flatnonzero(unresolved)[~(mass[unresolved] * np.abs(far - near) <= _TOLERANCE)])
    total = mass[atom] @ f(pieces.low[atom]) + mass[unresolved] @ far

    def across_pieces(t: float) -> float:
        """The quantiles are smooth in each piece, so one rule in t serves them all at once."""
        x = law.ppf(start[smooth] + t * mass[smooth], np.inf)
        return float(mass[smooth] @ f(np.clip(x, pieces.low[smooth], pieces.high[smooth])))

    if smooth.any():
        # Jumps of f named in `points` are found by halving like any others, since t is not x.
        settings = {"epsabs": _TOLERANCE * mass.sum(), "epsrel": _TOLERANCE, "limit": 200} | options | {"points": None}
        total += quad(across_pieces, 0, 1, **settings)[0]
    return float(total), float(mass.sum())
