"""Deal a layer's blocks of neurons to threads that each run BLAS on one core.

Threaded BLAS leaves the draws and activations to one core, and its idle threads spin on the others. In lanes all of
the work is shared, at the price of a set of partial sums for each lane.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import TypeVar

from spectral_core.arrays import Matrix
from spectral_core.simulation.compiled import compiled
from spectral_core.simulation.plan import Plan, row_blocks
from spectral_core.simulation.threads import borrow_threads, deal

T = TypeVar("T")

# A lane with fewer entries of a layer than this takes longer to start than it saves.
_FEWEST_ENTRIES = 2**18
# The most memory that the lanes after the first may take. Larger products keep threaded BLAS busy anyway.
_EXTRA_BYTES = 2**27


def _lanes_pay(plan: Plan, count: int) -> bool:
    n, columns = plan.n, plan.n * plan.outputs
    for layer in range(1, plan.depth + 1):
        below, width = plan.sizes[layer - 1 : layer + 1]
        # Partial sums are added, and a wide layer's Gram matrices factored, on one core.
        if width / count < max(_FEWEST_ENTRIES / n, columns * (4 if plan.wide[layer] else 0.5)):
            return False
        drawn, rows = n if plan.wide[layer] else below, row_blocks(width, count)[0].stop
        entries = rows * (drawn + 2 * n + 2 * columns) + (drawn + columns) * columns
        if (count - 1) * entries * plan.dtype.itemsize > _EXTRA_BYTES:
            return False
    return True


def open_lanes(plan: Plan) -> AbstractContextManager[int]:
    """Yield the number of lanes: 1, or else all of BLAS's threads."""
    return borrow_threads(lambda count: _lanes_pay(plan, count))


def in_lanes(work: Callable[[Iterable[slice]], T], width: int, count: int) -> list[T]:
    """Call `work` once for each lane, on its blocks of a layer's neurons."""
    return deal(work, row_blocks(width, count), count)


def added(parts: Iterable[Matrix | None], *, upper: bool = False) -> Matrix:
    """The sum of the lanes' partial sums, formed in the first. `upper` says that they are upper triangles."""
    total, *others = (part for part in parts if part is not None)
    for part in others:
        if upper:
            _add_upper(total, part)
        else:
            total += part
    return total


@compiled
def _add_upper(total: Matrix, part: Matrix) -> None:
    for i in range(len(total)):
        row, term = total[i, i:], part[i, i:]
        for j in range(len(row)):
            row[j] += term[j]
