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
from spectral_core.limit.lanes import in_blocks
from spectral_core.model.inputs import Empirical

PROXIES = 20
SEPARATION = 3.0
_LEAF = 2 * PROXIES

_ANGLES = np.pi * (np.arange(PROXIES) + 0.5) / PROXIES
# Maps a box's Chebyshev moments to the weights of its proxies.
_MOMENTS_TO_WEIGHTS = np.cos(np.outer(np.arange(PROXIES), _ANGLES)) * 2 / PROXIES
_MOMENTS_TO_WEIGHTS[0] /= 2


class AtomTree(NamedTuple):
    """Boxes in depth-first order, so that a walk needs no stack."""

    atoms: Floats  # A table of lanes, with a weight and a point in each: a leaf's atoms, or another box's proxies.
    boxes: Floats  # (box, 2): centre and half-width. A leaf has half-width 0, so it always counts as far.
    links: NDArray[np.int64]  # (box, 3): the range of its rows, and the box that follows its descendants.
    atom_count: int


_trees: WeakKeyDictionary[Empirical, dict[int, AtomTree]] = WeakKeyDictionary()


def tree_of(inputs: Empirical, lanes: int) -> AtomTree:
    """Built once, since the laws of all layers and kernels share their input."""
    known = _trees.setdefault(inputs, {})
    if lanes not in known:
        known[lanes] = _build(inputs.eigenvalues, inputs.weights, lanes)
    return known[lanes]


def _build(atoms: Floats, weights: Floats, lanes: int) -> AtomTree:
    boxes: list[tuple[float, float]] = []
    contents: list[tuple[Floats, Floats]] = []
    following: dict[int, int] = {}

    def add_box(start: int, stop: int) -> None:
        box, centre, half = len(boxes), (atoms[start] + atoms[stop - 1]) / 2, (atoms[stop - 1] - atoms[start]) / 2
        if stop - start <= _LEAF:
            boxes.append((centre, 0.0))
            contents.append((weights[start:stop], atoms[start:stop]))
        else:
            boxes.append((centre, half))
            moments = _chebyshev_moments((atoms[start:stop] - centre) / half, weights[start:stop])
            contents.append((moments @ _MOMENTS_TO_WEIGHTS, centre + half * np.cos(_ANGLES)))
            add_box(start, middle := int(np.searchsorted(atoms, centre)))
            add_box(middle, stop)
        following[box] = len(boxes)

    add_box(0, len(atoms))
    table, rows = in_blocks(np.hstack(contents), np.cumsum([0, *(len(each) for each, _ in contents)]), lanes)
    links = np.column_stack([rows[:-1], rows[1:], [following[box] for box in range(len(boxes))]])
    return AtomTree(table, np.array(boxes), links, len(atoms))


def _chebyshev_moments(t: Floats, weights: Floats) -> Floats:
    """NumPy sums in pairs. A running sum would drift over many equal weights, which the cdf would take for mass."""
    moments, twice, previous, current = np.empty(PROXIES), 2 * t, weights * t, weights
    for degree in range(PROXIES):
        moments[degree] = np.add.reduce(current)
        previous, current = current, twice * current - previous
    return moments
