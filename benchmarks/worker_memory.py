"""A worker's real peak memory beside its cell's estimate. The difference is what `clusters/memory.py` allows for.

    python benchmarks/worker_memory.py [CASE ...]

Each case runs one cell on a fresh worker with one thread. Linux only, since it reads /proc.
"""

import argparse
import contextlib
import io
import re
import tempfile
from pathlib import Path

import harness

from spectral_workflows import run_sweep
from spectral_workflows.clusters import cluster_settings, open_cluster

CASES = {
    "theory": ["simulate=false"],
    "small": ["grid.n=100"],
    "ck": ["grid.n=3000", "kernels=ck", "layers=last"],
    "ntk": ["grid.n=1500"],
    "uncentred": ["grid.n=100", "grid.normalize=false", "grid.activation=relu"],
    "measures": ["grid.n=800", "grid.teacher=linear", "measures=[test_error,alignment]"],
    "trained": ["grid.n=100", "grid.train.epochs=1"],
}
CELL = ["figures=false", "grid.activation=tanh", "grid.depth=2", "grid.seed=0", "grid.n=200"]


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(overrides: list[str]) -> tuple[str, int]:
    """The estimate as a dry run prints it, and the worker's peak."""
    with (
        tempfile.TemporaryDirectory() as folder,
        open_cluster(cluster_settings({"kind": "local", "workers": 1, "threads": 1})) as cluster,
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        where = [f"store={folder}/out.zarr", "cluster=address", f"cluster.address={cluster.client.scheduler.address}"]
        run_sweep([*CELL, *overrides, *where, "dry_run=true"])
        run_sweep([*CELL, *overrides, *where])
        (peak,) = cluster.client.run(peak_bytes).values()
    return re.findall(r"peak memory: (\S+ \S+)", printed.getvalue())[0], peak


if __name__ == "__main__":
    harness.start()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    for name in parser.parse_args().cases or CASES:
        estimate, peak = measure(CASES[name])
        print(f"{name:<10} estimate {estimate:>11}   worker's peak {peak / 2**20:7.0f} MiB", flush=True)
