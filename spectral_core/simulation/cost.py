"""What a simulation will take, before it runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import DTypeLike

from spectral_core.simulation.plan import BLOCK_ROWS, KERNELS, Plan, layer_flops, make_plan

# Seconds on one core of a server with AVX2, in float64.
_PER_FLOP = 1 / 37e9
_PER_EIGENSOLVE_CUBE = 1e-10
_PER_GAUSSIAN = 2.5e-9
_PER_ACTIVATION = 15e-9
_PER_LAYER = 5e-4


@dataclass(frozen=True)
class Cost:
    """The cost of `simulate` and of the eigenvalues of every kernel asked for, the CK's at every layer."""

    seconds: float
    """On one core that does about 40 GFLOP/s in float64."""
    bytes: int
    """The peak, with the samples but without Python and its libraries. More threads add up to 0.14 GB."""


def estimate_cost(
    n: int,
    d0: int,
    widths: Sequence[int],
    *,
    kernels: Sequence[str] = KERNELS,
    outputs: int = 1,
    dtype: DTypeLike = "float64",
    sampler: str = "auto",
) -> Cost:
    """Count the operations and arrays of `simulate` on n samples of d0 features. The other arguments are the same.

    >>> estimate_cost(500, 500, [100_000] * 5).bytes < 3e9
    True
    """
    plan = make_plan(n, d0, widths, kernels, outputs, dtype, sampler)
    return Cost(_seconds(plan), _peak_entries(plan) * plan.dtype.itemsize + 8 * n * d0)


def _seconds(plan: Plan) -> float:
    n, columns, backward = plan.n, plan.n * plan.outputs, "ntk" in plan.kernels
    flops = float(sum(size * n * min(size, n) for size in plan.sizes))
    cubes = float(sum(min(size, n) ** 3 for size in plan.sizes))
    gaussians = activations = 0
    for layer in range(1, plan.depth + 1):
        below, width = plan.sizes[layer - 1 : layer + 1]
        forward_flops, backward_flops = layer_flops(n, below, width, plan.outputs, plan.wide[layer])
        passes = 1 + (backward and not plan.kept[layer]) * (1 + plan.feeds_wide(layer))
        flops += passes * forward_flops
        activations += passes * width * n
        gaussians += (1 if plan.weights_kept[layer] else passes + backward) * width * (n if plan.wide[layer] else below)
        if backward:
            flops += width * columns**2 + (layer > 1) * backward_flops
            gaussians += 2 * plan.feeds_wide(layer) * width * columns
    # The NTK and the surrogate each need the n × n form of the Gram matrices that are held as factors.
    expansions = sum(size * n * n for size in plan.sizes if size < n)
    for kernel, order in (("ntk", columns), ("surrogate", n)):
        if kernel in plan.kernels:
            flops += expansions
            cubes += order**3
    linear_algebra = (flops * _PER_FLOP + cubes * _PER_EIGENSOLVE_CUBE) * plan.dtype.itemsize / 8
    return linear_algebra + gaussians * _PER_GAUSSIAN + activations * _PER_ACTIVATION + plan.depth * _PER_LAYER


def _peak_entries(plan: Plan) -> int:
    """What is held throughout, plus the most that any one step needs on top."""
    n, columns, backward = plan.n, plan.n * plan.outputs, "ntk" in plan.kernels
    held = n * plan.sizes[0] + sum(n * min(size, n) for size in plan.sizes)
    steps = [2 * max(min(size, n) for size in plan.sizes) ** 2]
    if "surrogate" in plan.kernels:
        steps.append(3 * n * n)
    for layer in range(1, plan.depth + 1):
        below, width = plan.sizes[layer - 1 : layer + 1]
        wide, rows = plan.wide[layer], min(width, BLOCK_ROWS)
        basis = n * (n if wide else below)
        blocks = rows * ((0 if wide else below) + (3 if backward else 1) * n)
        steps.append(basis + blocks + plan.feeds_explicit(layer) * width * n + wide * 4 * n * n)
        if backward:
            held += plan.kept[layer] * width * n * (1 + plan.feeds_wide(layer))
            held += plan.weights_kept[layer] * width * below
            held += basis if wide or not plan.kept[layer] else 0
            arriving = width * columns if plan.feeds_explicit(layer) else min(width, 2 * rows) * columns
            pulled = (layer > 1) * basis * plan.outputs
            squares = (2 + 4 * (wide and layer > 1) + plan.feeds_wide(layer)) * columns**2 + 2 * n * n
            steps.append(blocks + arriving + pulled + squares)
    return held + max(steps)
