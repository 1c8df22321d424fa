"""Sums over the atoms of μ₀ in logarithmic time.

The sorted atoms are split into a binary tree of boxes. A box far from the pole of 1/(u + α₀λ) stands in for its atoms
with PROXIES Chebyshev points, weighted to integrate polynomials of degree below PROXIES exactly. The pole is at least
SEPARATION half-widths from the box's centre, so interpolation converges like (3 + √8)^-PROXIES and the box's relative
error is below 3e-15. That holds for the imaginary part too, which is a linear function over the positive |u + α₀λ|².
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from spectral_core.arrays import Floats
from spectral_core.limit.jit import entry_point
from spectral_core.model.inputs import Empirical

PROXIES = 20
SEPARATION = 3.0
_LEAF = 3 * PROXIES
_RUN = 64  # Terms in a running sum. Over many equal weights one drifts, which the cdf would take for mass.

_ANGLES = np.pi * (np.arange(PROXIES) + 0.5) / PROXIES
# Maps a box's Chebyshev moments to the weights of its proxies.
_MOMENTS_TO_WEIGHTS = np.cos(np.outer(np.arange(PROXIES), _ANGLES)) * 2 / PROXIES
_MOMENTS_TO_WEIGHTS[0] /= 2


class AtomTree(NamedTuple):
    """Boxes in depth-first order, so that a walk needs no stack."""

    points: Floats  # The atoms, then every box's proxies.
    weights: Floats
    boxes: Floats  # (box, 2): centre and half-width. A leaf has half-width 0, so it always counts as far.
    links: NDArray[np.int64]  # (box, 3): the range of its points, and the box that follows its descendants.


_trees: WeakKeyDictionary[Empirical, AtomTree] = WeakKeyDictionary()


def tree_of(inputs: Empirical) -> AtomTree:
    """Built once, since the laws of all layers and kernels share their input."""
    if inputs in _trees:
        return _trees[inputs]
    atoms, weights = inputs.eigenvalues, inputs.weights
    boxes: list[tuple[float, float]] = []
    links: list[list[int]] = []
    points, all_weights = [atoms], [weights]

    def add_box(start: int, stop: int) -> None:
        centre, half = (atoms[start] + atoms[stop - 1]) / 2, (atoms[stop - 1] - atoms[start]) / 2
        leaf, first = stop - start <= _LEAF, len(atoms) + PROXIES * (len(points) - 1)
        boxes.append((centre, 0.0 if leaf else half))
        links.append(link := [start, stop] if leaf else [first, first + PROXIES])
        if not leaf:
            points.append(centre + half * np.cos(_ANGLES))
            moments = np.zeros((1 + (stop - start) // _RUN, PROXIES))
            _add_chebyshev_moments((atoms[start:stop] - centre) / half, weights[start:stop].copy(), moments)
            all_weights.append(moments.T.copy().sum(axis=1) @ _MOMENTS_TO_WEIGHTS)  # NumPy sums rows pairwise.
            add_box(start, middle := int(np.searchsorted(atoms, centre)))
            add_box(middle, stop)
        link.append(len(links))

    add_box(0, len(atoms))
    tree = AtomTree(np.concatenate(points), np.concatenate(all_weights), np.array(boxes), np.array(links, np.int64))
    return _trees.setdefault(inputs, tree)


@entry_point
def _add_chebyshev_moments(t: Floats, weights: Floats, moments: Floats) -> None:
    """Each row of `moments` takes one run of atoms."""
    for i in range(len(t)):
        twice, previous, current, row = 2 * t[i], weights[i] * t[i], weights[i], moments[i // _RUN]
        for degree in range(PROXIES):
            row[degree] += current
            previous, current = current, twice * current - previous
