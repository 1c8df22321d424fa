"""Time `simulate` beside explicit NumPy and torch.func, and measure its memory, float32 and cost estimate.

    python benchmarks/simulation.py speed|memory|float32|estimate [--threads N] [--rounds N]

The speed and memory cases are arctan networks of depth 5 on Gaussian inputs with n / d₀ = 3, up to the eigenvalues of
the CK and NTK. One thread is timed by the CPU's clock, which other programs hardly disturb, and more by the wall's.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import harness
import numpy as np
from baselines import explicit_network, torch_func_network
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from spectral_core import estimate_cost, simulate
from spectral_core.model.settings import build_network
from spectral_core.simulation.cost import product_flops
from spectral_core.simulation.strategy import choose_strategy

DEPTH = 5
ORDER = 2000  # Of the square product that gives the machine's rate.
# n, width, rounds, and in each dtype the speed-up wanted over explicit NumPy in float64
SPEED = [(1000, 2000, 4, {"float64": 1.3, "float32": 2.5}), (500, 8000, 2, {"float64": 8.0})]
# n, width, and the gigabytes allowed
MEMORY = [(500, 100_000, 3.0), (3000, 6000, 2.5)]
HE = {"normalize": False, "weight_scale": 2**0.5}
# n, widths, activation, options
FLOAT32: list[tuple[int, list[int], str, dict[str, Any]]] = [
    (1000, [2000] * 5, "arctan", {}),
    (500, [8000] * 5, "arctan", {}),
    (500, [1000] * 50, "tanh", {}),
    (500, [500] * 3, "tanh", {}),
    (500, [1000] * 5, "relu", {}),
    (500, [4000] * 5, "relu", HE),
    (300, [2400] * 50, "relu", HE),
]
ESTIMATE: list[tuple[int, list[int], str, dict[str, Any]]] = [
    (100, [200] * 3, "tanh", {}),
    (300, [600] * 30, "relu", {}),
    (1000, [2000] * 5, "arctan", {}),
    (1000, [2000] * 5, "arctan", {"dtype": "float32"}),
    (1000, [2000] * 5, "gelu", {"kernels": ["ck"]}),
    (2000, [300] * 3, "tanh", {}),
    (2000, [4000] * 2, "relu", {}),
    (500, [8000] * 5, "tanh", {}),
    (100, [100_000] * 3, "erf", {}),
    (300, [2000] * 3, "tanh", {"outputs": 5}),
    (600, [1200] * 3, "relu", {"parametrisation": "he"}),
    (600, [1200] * 5, "tanh", {"skip": 0.5}),
    (200, [400] * 30, "relu", {"skip": 0.5, "layer_norm": True, "kernels": ["ck"]}),
    (100, [8000] * 3, "relu", {"layer_norm": True, "outputs": 3}),
]


def samples(n: int) -> NDArray[np.float64]:
    return np.random.default_rng(0).normal(size=(n, n // 3)) / np.sqrt(n // 3)


def spectra(x: NDArray[np.float64], width: int, dtype: str = "float64") -> list[NDArray[np.float64]]:
    run = simulate(x, [width] * DEPTH, "arctan", 0, kernels=["ck", "ntk"], dtype=dtype)
    return [run.eigenvalues("ck"), run.eigenvalues("ntk")]


def timed(threads: int, function: Callable[..., object], *arguments: object) -> float:
    clock = time.process_time if threads == 1 else time.perf_counter
    with threadpool_limits(threads):
        # Idle BLAS threads spin for a moment.
        time.sleep(0.2)
        start = clock()
        function(*arguments)
        return clock() - start


def product(order: int, dtype: str) -> Callable[[], object]:
    a = np.random.default_rng(0).standard_normal((order, order), dtype)
    return lambda: a @ a


def peer(threads: int) -> Callable[..., object] | None:
    try:
        import torch
    except ImportError:
        print("PyTorch is not installed, so torch.func is left out")
        return None
    torch.set_num_threads(threads)
    torch_func_network(samples(6), [20], "float64")  # Its first call imports much more.
    return torch_func_network


def speed(threads: int, most_rounds: int) -> bool:
    """The sides take turns, so that a busy moment slows them all, and each is given its best round."""
    with_torch, met = peer(threads), {}
    print("| n | width | dtype | `simulate` | share of the product rate | explicit NumPy | `torch.func` |")
    print("|---|---|---|---|---|---|---|", flush=True)
    for n, width, rounds, targets in SPEED:
        x, widths = samples(n), [width] * DEPTH
        sides = {("explicit", "float64"): partial(explicit_network, x, widths, np.random.default_rng(0))}
        for dtype in targets:
            sides |= {("ours", dtype): partial(spectra, x, width, dtype), ("product", dtype): product(ORDER, dtype)}
            sides |= {("torch", dtype): partial(with_torch, x, widths, dtype)} if with_torch else {}
        times = [{side: timed(threads, work) for side, work in sides.items()} for _ in range(min(rounds, most_rounds))]
        best = {side: min(each[side] for each in times) for side in sides}
        for dtype, target in targets.items():
            strategy = choose_strategy(n, n // 3, build_network("arctan", widths=widths), ["ck", "ntk"], dtype, "auto")
            ours, rate, flops = best["ours", dtype], 2 * ORDER**3 / best["product", dtype], product_flops(strategy)
            others = [best["explicit", "float64"], best.get(("torch", dtype))]
            met[f"n={n} width={width} {dtype}: {target:g} times explicit NumPy"] = others[0] / ours >= target
            cells = [
                *(n, width, dtype, f"{ours:.2f} s"),
                f"{flops / ours / rate:.0%}: {flops / 1e9:.0f} GFLOP at {rate / 1e9:.0f} a second",
                *(f"{theirs:.2f} s, {theirs / ours:.2f}×" if theirs else "" for theirs in others),
            ]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
    for target, reached in met.items():
        print(f"{target}: {'met' if reached else 'MISSED'}")
    return all(met.values())


def whole_process(n: int, width: int, threads: int) -> tuple[float, int]:
    seconds = timed(threads, spectra, samples(n), width)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def memory(threads: int) -> bool:
    met = []
    for n, width, allowed in MEMORY:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, peak = fresh.submit(whole_process, n, width, threads).result()
        cost = estimate_cost(n, n // 3, [width] * DEPTH, kernels=["ck", "ntk"])
        met.append(peak <= allowed * 1e9)
        print(
            f"n={n} width={width}: peak {peak / 1e9:.2f} GB in {seconds:.0f} s (target {allowed} GB: "
            f"{'met' if met[-1] else 'MISSED'}; estimated {cost.bytes / 1e9:.2f} GB, {cost.seconds:.0f} s on one core)",
            flush=True,
        )
    return all(met)


def describe(n: int, widths: list[int], activation: str, options: dict[str, Any]) -> str:
    return f"n={n} width={widths[0]} depth={len(widths)} {activation} {options or ''}"


def float32(threads: int) -> bool:
    """The largest error of any eigenvalue, over the largest eigenvalue, and the mean error over the mean."""
    for case in FLOAT32:
        n, widths, activation, options = case
        with threadpool_limits(threads):
            runs = [simulate(samples(n), widths, activation, 0, dtype=t, **options) for t in ("float32", "float64")]
        print(describe(*case))
        for kernel in ("ck", "ntk"):
            rough, exact = (run.eigenvalues(kernel) for run in runs)
            errors = np.abs(rough - exact)
            print(f"  {kernel}: largest {errors.max() / exact[-1]:.0e}, mean {errors.mean() / exact.mean():.0e}")
    return True


def whole_cell(n: int, widths: list[int], activation: str, options: dict[str, Any]) -> None:
    run = simulate(samples(n), widths, activation, 0, **options)
    for kernel in run.kernels:
        for layer in range(run.depth + 1) if kernel == "ck" else [None]:
            run.eigenvalues(kernel, layer)


def estimate(threads: int) -> bool:
    """The estimate is for one core, whatever `threads` is."""
    for case in ESTIMATE:
        n, widths, _, options = case
        cost = estimate_cost(n, n // 3, widths, **options)
        tracemalloc.start()
        timed(1, whole_cell, *case)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        seconds = timed(1, whole_cell, *case)
        print(
            f"{describe(*case)}: {seconds:.2f} s and {peak / 1e6:.0f} MB; "
            f"estimate / measured: time {cost.seconds / seconds:.2f}, memory {cost.bytes / peak:.2f}",
            flush=True,
        )
    return True


def main() -> int:
    parts = {part.__name__: part for part in (memory, float32, estimate)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["speed", *parts])
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for both sides (default: all cores)")
    parser.add_argument("--rounds", type=int, default=4, help="the most rounds of each case of speed")
    arguments = parser.parse_args()
    for dtype in ("float64", "float32"):
        spectra(samples(6), 20, dtype)
    met = (
        speed(arguments.threads, arguments.rounds)
        if arguments.part == "speed"
        else parts[arguments.part](arguments.threads)
    )
    return 0 if met else 1


if __name__ == "__main__":
    harness.start()
    sys.exit(main())
