"""Time `simulate` beside a network with explicit weights, and measure its peak memory.

    python benchmarks/simulation.py [--threads 1] [--only speed|memory]

Every case is an arctan network of depth 5 on Gaussian inputs with n / d₀ = 3, up to the eigenvalues of the CK and NTK.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from harness import load_baselines
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from spectral_core import estimate_cost, simulate

DEPTH = 5
# n, width, rounds, and the speed-up wanted in each dtype
SPEED = [(1000, 2000, 7, {"float64": 1.3, "float32": 2.5}), (500, 8000, 2, {"float64": 8.0})]
# n, width, and the gigabytes allowed
MEMORY = [(500, 100_000, 3.0), (3000, 6000, 2.5)]


def samples(n: int) -> NDArray[np.float64]:
    return np.random.default_rng(0).normal(size=(n, n // 3)) / np.sqrt(n // 3)


def spectra(x: NDArray[np.float64], width: int, dtype: str = "float64") -> list[NDArray[np.float64]]:
    run = simulate(x, [width] * DEPTH, "arctan", 0, kernels=["ck", "ntk"], dtype=dtype)
    return [run.eigenvalues("ck"), run.eigenvalues("ntk")]


def timed(function: Callable[..., object], *arguments: object) -> float:
    # Idle BLAS threads spin for a moment, and the two sides use different copies of BLAS.
    time.sleep(0.2)
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def speed() -> list[bool]:
    """The sides take turns, so that a busy moment slows both, and each is given its best round."""
    baseline, met = load_baselines().explicit_network, []
    for n, width, rounds, targets in SPEED:
        x = samples(n)
        times: dict[str, list[float]] = {side: [] for side in ("baseline", *targets)}
        for _ in range(rounds):
            times["baseline"].append(timed(baseline, x, [width] * DEPTH, np.random.default_rng(0)))
            for dtype in targets:
                times[dtype].append(timed(spectra, x, width, dtype))
        for dtype, target in targets.items():
            theirs, ours = min(times["baseline"]), min(times[dtype])
            met.append(theirs / ours >= target)
            print(
                f"n={n} width={width} {dtype}: {ours:.2f} s against {theirs:.2f} s, {theirs / ours:.2f} times faster "
                f"(target {target}: {'met' if met[-1] else 'MISSED'})",
                flush=True,
            )
    return met


def whole_process(n: int, width: int, threads: int) -> tuple[float, int]:
    with threadpool_limits(threads):
        seconds = timed(spectra, samples(n), width)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def memory(threads: int) -> list[bool]:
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
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for both sides (default: all cores)")
    parser.add_argument("--only", choices=["speed", "memory"])
    arguments = parser.parse_args()
    print(f"{arguments.threads} thread(s)")
    for dtype in ("float64", "float32"):
        spectra(samples(6), 20, dtype)
    # Memory goes first: a child process inherits its parent's peak.
    met = memory(arguments.threads) if arguments.only != "speed" else []
    with threadpool_limits(arguments.threads):
        met += speed() if arguments.only != "memory" else []
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
