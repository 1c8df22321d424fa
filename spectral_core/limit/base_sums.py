"""The integrals over μ₀ at the bottom of the chain."""

from typing import Any

import numpy as np

from spectral_core.arrays import Floats
from spectral_core.limit.atom_tree import SEPARATION
from spectral_core.limit.jit import inlined, inner, vectorised_sum
from spectral_core.limit.lanes import LANES, Lanes, load
from spectral_core.limit.workspace import ACTIVE, BASE_SUMS, X, Z, inverse, norm2, read, times, write


@inlined
def denominator(atoms: Floats, i: int, z: Lanes, noise: Lanes, signal: Lanes) -> Lanes:
    """u + α₀λ. Near an atom of the kernel c₀λ - z cancels, so it is formed first."""
    return complex(atoms[2, i] - z.real, -z.imag) + (noise + times(atoms[0, i], signal))


@inlined
def is_far(boxes: Floats, box: int, u: complex, alpha: complex) -> bool:
    return bool(norm2(u + times(boxes[box, 0], alpha)) >= (SEPARATION * boxes[box, 1]) ** 2 * norm2(alpha))


@vectorised_sum
def box_sums(atoms: Floats, start: int, stop: int, z: complex, noise: complex, signal: complex) -> Any:
    m = g = i0 = i1 = i2 = 0j
    for i in range(np.uint64(start), np.uint64(stop)):
        resolvent = inverse(denominator(atoms, i, z, noise, signal))
        first = times(atoms[1, i], resolvent)
        second = first * resolvent
        m, g, i0 = m + first, g + times(atoms[0, i], first), i0 + second
        i1, i2 = i1 + times(atoms[0, i], second), i2 + times(atoms[0, i] ** 2, second)
    return m, g, i0, i1, i2


@inner
def _walk_tree(base: Any, c0: float, work: Floats, lane: int) -> None:
    atoms, boxes, links = base
    shared = len(work) - 1
    z, noise, signal = read(work, shared, Z, lane), read(work, 0, X, lane), read(work, 1, X, lane)
    sums = (0j, 0j, 0j, 0j, 0j)
    box = 0 if np.isfinite(norm2(noise) + norm2(signal)) else len(links)
    while box < len(links):
        if is_far(boxes, box, noise - z, c0 + signal):
            m, g, i0, i1, i2 = box_sums(atoms, links[box, 0], links[box, 1], z, noise, signal)
            sums = (sums[0] + m, sums[1] + g, sums[2] + i0, sums[3] + i1, sums[4] + i2)
            box = links[box, 2]
        else:
            box += 1
    for i in range(5):
        write(work, shared, BASE_SUMS + i, lane, sums[i])


@inlined
def base_sums(base: Any, c0: float, work: Floats) -> Any:
    """In each lane: m, g₀, and I_k = ∫ λᵏ / (u + α₀λ)² dμ₀ for k = 0, 1, 2."""
    atoms, shared = base[0], len(work) - 1
    if atoms.shape[1] == 1:
        m = inverse(denominator(atoms, 0, load(work, shared, Z), load(work, 0, X), load(work, 1, X)))
        g = atoms[0, 0] * m
        return m, g, m * m, m * g, g * g
    # Each lane opens its own boxes, so here the vectors run along the atoms.
    for lane in range(LANES):
        if read(work, shared, ACTIVE, lane).real:
            _walk_tree(base, c0, work, lane)
    m, g, i0 = load(work, shared, BASE_SUMS), load(work, shared, BASE_SUMS + 1), load(work, shared, BASE_SUMS + 2)
    return m, g, i0, load(work, shared, BASE_SUMS + 3), load(work, shared, BASE_SUMS + 4)
