"""Outliers of a kernel that come from isolated eigenvalues of the input.

Against vectors that don't depend on the weights, the resolvent acts as (u(z) + α₀(z)G₀)⁻¹. So an isolated eigenvalue
λ of G₀ puts an outlier at each x off the support where h(x) = u(x) + α₀(x)λ = 0, and the squared overlap of the two
eigenvectors is -1/h′(x).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from spectral_core.arrays import Floats, finite_vector
from spectral_core.errors import ConvergenceError
from spectral_core.limit import solver
from spectral_core.limit.chain import Chain
from spectral_core.limit.law import LimitLaw

_NEAREST = 1e-11  # How near to an edge, relative to it, an outlier is looked for. Its overlap is near the square root.
_HALF_GAP = np.concatenate([np.geomspace(1e-12, 0.02, 30, endpoint=False), np.linspace(0.02, 0.5, 40)])


class Outlier(NamedTuple):
    spike: float
    """The eigenvalue of the input's Gram matrix that causes it."""
    location: float
    overlap: float
    """The squared inner product of its eigenvector with the spike's."""


def outliers(law: LimitLaw, spikes: ArrayLike) -> list[Outlier]:
    """The outliers that isolated eigenvalues of the input's Gram matrix add to a kernel, largest first.

    `law` is the kernel's limit for the input without those eigenvalues. A weak spike gives none, and a kernel with
    gaps may have several from one. The prediction needs spikes far below n, and leaves out the outliers that an
    activation with Eσ″ ≠ 0 makes by itself.
    """
    values = finite_vector(np.atleast_1d(spikes), "spikes")
    if (values < 0).any():
        raise ValueError(f"spikes are eigenvalues of a Gram matrix, so they can't be negative; got {values.min()}")
    chain = law.chain
    gaps = [solver.on_axis(chain, x) for x in _gap_samples(law, float(values.max()))]
    found = [
        Outlier(spike, law.shift + chain.unit * x, overlap)
        for spike in values.tolist()
        for gap in gaps
        for x, overlap in _roots(chain, gap, spike)
    ]
    return sorted(found, key=lambda outlier: -outlier.location)


def sinking_layer(law_at: Callable[[int], LimitLaw], spike: float, depth: int) -> int | None:
    """The first layer whose CK has no outlier from `spike`, or None if all `depth` layers have one.

    `law_at(layer)` is that layer's limit for the input without the spike.
    """
    return next((layer for layer in range(1, depth + 1) if not outliers(law_at(layer), spike)), None)


def _gap_samples(law: LimitLaw, largest_spike: float) -> Iterator[Floats]:
    """Ascending points in each gap, crowded towards its ends."""
    chain, pieces = law.chain, law.piecewise.pieces
    # Far out h is Σ c_ℓ q_ℓ λ - x to first order, so it has the sign of -x from some point on.
    reach = 2 * max(-pieces.low[0], pieces.high[-1]) + 1
    while True:
        ends = solver.on_axis(chain, np.array([-reach, reach]))
        if not (np.abs(ends.u + ends.z) + np.abs(ends.alpha) * largest_spike > reach / 2).any():
            break
        reach *= 4
    for low, high in zip(np.append(-reach, pieces.high), np.append(pieces.low, reach), strict=True):
        x = np.concatenate([low + (high - low) * _HALF_GAP, high - (high - low) * _HALF_GAP[-2::-1]])
        x = x[(x - low > _NEAREST * abs(low)) & (high - x > _NEAREST * abs(high))] if high > low else x[:0]
        if len(x) > 1:
            yield x


def _roots(chain: Chain, gap: solver.Solution, spike: float) -> Iterator[tuple[float, float]]:
    def at(x: float) -> tuple[float, float]:
        solution = solver.on_axis(chain, np.array([x]))
        if np.isnan(solution.m[0]):
            raise ConvergenceError(f"the solver did not converge at x = {x * chain.unit!r}, looking for an outlier")
        return (solution.u + solution.alpha * spike)[0].real, (solution.u_slope + solution.alpha_slope * spike)[0].real

    solved = np.isfinite(gap.m)
    x, h = gap.z.real[solved], (gap.u + gap.alpha * spike).real[solved]
    # h falls wherever it is finite, so a fall through 0 is a root and a rise is a pole.
    for i in np.flatnonzero((h[:-1] > 0) & (h[1:] <= 0)):
        root = brentq(lambda point: at(point)[0], x[i], x[i + 1], xtol=1e-15 * (x[i + 1] - x[i]), rtol=1e-15)
        yield float(root), float(-1 / at(root)[1])
