"""A theory-only sweep of a million cells, as shards and a merge: time and peak memory of each step.

    python benchmarks/sweep_scale.py                    about 20 minutes of CPU time
    python benchmarks/sweep_scale.py --only start-up    a shard of ten million cells, until its first result

A cell has one row, its last CK, stored with its law's curve. The cells that share a law differ in n. With --all-rows
a cell has every kernel and layer, which is 4.5 rows.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import harness
import psutil

COMMAND = [sys.executable, "-m", "spectral_workflows"]
TEN_MILLION = 10_000_000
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


class Usage(NamedTuple):
    seconds: float
    #: Of the process and all its descendants.
    cpu: float
    #: The most that any one of them held, in bytes.
    peak: int
    output: str = ""

    def __str__(self):
        return f"{self.seconds:7.1f} s by the clock, {self.cpu:7.1f} s of CPU, peak {self.peak / 1e6:4.0f} MB"


def measure(command):
    """The kernel's own accounts, which cover every process that has been waited for."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak, output)


def until_first_row(command, store):
    """From the start of a run to its first stored result. It is then stopped."""
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not has_rows(store):
            if process.poll() is not None:
                sys.exit(f"failed: {command}")
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.1)
        seconds, cpu = time.perf_counter() - started, 0
        for each in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                cpu += sum(each.cpu_times()[:4])
        process.terminate()
    return Usage(seconds, cpu, peak)


def has_rows(store):
    found = [*Path().glob(f"{store}/.zmetadata"), *Path().glob(f"{store}.shards/*/.zmetadata")]
    return any(json.loads(path.read_text())["metadata"]["key/.zarray"]["shape"][0] for path in found)


def run(store, args, *settings):
    rows = [] if args.all_rows else ["kernels=ck", "layers=last"]
    common = ["simulate=false", "figures=false", "grid.seed=0", f"cluster.workers={args.workers}"]
    return [*COMMAND, "run", f"store={store}", *common, *rows, *settings]


def grid(cells, sharing):
    gammas = f"grid.gamma=geomspace(0.1,10,{cells // (4 * sharing)})"
    return ["grid.activation=tanh,relu", "grid.depth=1,2", gammas, f"grid.n=range(100,{100 + sharing})"]


def one_cell(store, args):
    return run(store, args, "grid.activation=tanh", "grid.depth=1", "grid.n=100")


def whole_sweep(args):
    cells, store = args.cells, "all.zarr"
    sweep = run(store, args, *grid(cells, args.cells_per_law))
    print(f"{cells:,} cells, of {cells // args.cells_per_law:,} networks", flush=True)
    steps = {f"shard {index}/{args.shards}": [*sweep, f"shard={index}/{args.shards}"] for index in range(args.shards)}
    watched = [sys.executable, "-c", WATCHED]
    steps |= {
        "status of the shards": [*watched, "status", store],
        "merge": [*COMMAND, "merge", "--shards-of", store],
        "status": [*watched, "status", store, "--format=json"],
        "filtered query": [*watched, "query", store, "activation=tanh", "depth=2", "gamma<0.11"],
        "unfiltered query": [*watched, "query", store],
        "a shard again": steps[f"shard 0/{args.shards}"],
        "the whole sweep again": sweep,
    }
    usages = {}
    for name, command in steps.items():
        usages[name] = measure(command)
        print(f"  {name:<22}{usages[name]}", flush=True)
    if (done := json.loads(usages["status"].output)["done"]) != cells:
        sys.exit(f"the merged store has {done:,} cells")
    sizes = [path.stat().st_size for path in Path(store).rglob("*") if path.is_file()]
    cpu = sum(usage.cpu for name, usage in usages.items() if name.startswith("shard"))
    print(f"{cpu / cells * 1e3:.2f} ms of CPU a cell; {len(sizes)} files, {sum(sizes) / 1e6:.0f} MB on disk")
    print(f"peak in any process: {max(usage.peak for usage in usages.values()) / 1e6:.0f} MB (target: under 1000)")


def start_up(args):
    print("until the first result is stored")
    least = until_first_row(one_cell("one.zarr", args), "one.zarr")
    print(f"  {'a run of one cell':<36}{least}", flush=True)
    for count in args.shards_of_ten_million:
        store = f"{count}.zarr"
        usage = until_first_row(run(store, args, *grid(TEN_MILLION, args.cells_per_law), f"shard=0/{count}"), store)
        ratios = f"{usage.seconds / least.seconds:.1f} and {usage.cpu / least.cpu:.1f} times (target: at most 10)"
        print(f"  {f'shard 0/{count} of ten million cells':<36}{usage}: {ratios}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["sweep", "start-up"])
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--cells-per-law", type=int, default=100)
    parser.add_argument("--all-rows", action="store_true")
    parser.add_argument("--shards", type=int, default=4, help="they run one after another")
    parser.add_argument("--shards-of-ten-million", type=int, nargs="+", default=[1000, 100, 8], metavar="N")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--folder", help="an empty one in which to keep the stores")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(args.folder or folder):
        measure(one_cell("compile.zarr", args))
        if args.only != "start-up":
            whole_sweep(args)
        if args.only != "sweep":
            start_up(args)


if __name__ == "__main__":
    harness.start()
    main()
