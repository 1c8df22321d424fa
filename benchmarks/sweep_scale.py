"""A theory-only sweep of 100,000 cells beside one of 10,000: cost for each cell, the driver's memory, and files.

    python benchmarks/sweep_scale.py

Cells have four or five rows, each stored with its law's curve. 25 cells, which differ in n, share their laws: with
--cells-per-law 1 each has its own, and solving them takes several times as long.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

COMMAND = [sys.executable, "-m", "spectral_workflows"]
FEW = 200  # A sweep of this many cells is subtracted as the start-up.
# Runs a command, and fails if it opens a chunk of the eigenvalues or curves.
WATCHED = """
import re, sys
def watch(event, args):
    if event == "open" and re.search(r"\\.zarr/(eigenvalues|curve_(x|pdf|cdf))/", str(args[0])):
        raise SystemExit(f"read {args[0]}")
sys.addaudithook(watch)
from spectral_workflows.cli import main
sys.exit(main())
"""


def measure(command):
    """Seconds by the clock, CPU seconds of all processes, and the peak memory of the first process alone."""
    started, before, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - started, sum(os.times()[2:4]) - before, peak


def sweep(store, cells, sharing):
    laws = ["grid.activation=tanh,relu", "grid.depth=1,2", f"grid.gamma=geomspace(0.1,10,{cells // (4 * sharing)})"]
    settings = [f"store={store}", "simulate=false", "figures=false", "grid.seed=0"]
    return measure([*COMMAND, "run", *settings, *laws, f"grid.n=range(100,{100 + sharing})"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--cells-per-law", type=int, default=25)
    args = parser.parse_args()
    cells, sharing = args.cells, args.cells_per_law
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sweep("compile.zarr", FEW, sharing)
        _, start_up, _ = sweep("start.zarr", FEW, sharing)
        costs = []
        for count in (cells // 10, cells):
            seconds, cpu, peak = sweep(f"{count}.zarr", count, sharing)
            sizes = [path.stat().st_size for path in Path(f"{count}.zarr").rglob("*") if path.is_file()]
            costs.append((cpu - start_up) / (count - FEW))
            print(
                f"{count:>7,} cells: {seconds:5.0f} s, {costs[-1] * 1e3:.2f} ms of CPU a cell, "
                f"{peak / 1e6:.0f} MB in the driver, {len(sizes)} files, {sum(sizes) / 1e6:.0f} MB on disk",
                flush=True,
            )
        print(f"cost for each cell: {costs[1] / costs[0]:.2f} times that of the smaller sweep (target: at most 1.5)")
        seconds, _, peak = sweep(f"{cells}.zarr", cells, sharing)
        print(f"the same command again: {seconds:.1f} s, {peak / 1e6:.0f} MB")
        for name, *filters in (["status"], ["query", "activation=tanh", "depth=2", "gamma<0.11"]):
            seconds, _, peak = measure([sys.executable, "-c", WATCHED, name, f"{cells}.zarr", *filters])
            print(f"{name}: {seconds:.1f} s, {peak / 1e6:.0f} MB, and no eigenvalues or curves read")


if __name__ == "__main__":
    main()
