"""Kill drivers and workers with SIGKILL at random moments, and check that nothing committed is lost.

    python benchmarks/sweep_kills.py

After every kill, plain xarray must read the store and find every cell whose commit had returned. The sweep is resumed
until it ends, and must then equal one that was never interrupted. Drivers commit after every task here, so that many
kills land inside a commit. They are forked from a warm process and share one cluster, so that the time goes into the
sweep and not into imports.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import xarray as xr

from spectral_workflows import run_sweep
from spectral_workflows.clusters import cluster_settings, open_cluster

GRID = ["grid.activation=tanh,relu", "grid.depth=1", "grid.gamma0=0.1", "grid.n=12,20", "grid.seed=range(25)"]
PRELOAD = ["xarray", *(f"spectral_workflows.driver.{name}" for name in ("sweep", "execute", "summary"))]


def drive(store, address):
    """A driver that logs the start of each commit, and its keys once it has returned."""
    from spectral_workflows.driver import results
    from spectral_workflows.store import Writer

    results._COMMIT_SECONDS = results._REST_FACTOR = 0
    commit = Writer.commit
    log = os.open(f"{store}.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def logged_commit(writer, rows):
        os.write(log, b"committing\n")
        commit(writer, rows)
        os.write(log, "".join(f"{row.columns['key']}\n" for row in rows).encode())

    Writer.commit = logged_commit
    with open(os.devnull, "w") as sys.stdout:
        cluster = ["cluster=address", f"cluster.address={address}"]
        sys.exit(run_sweep([f"store={store}", "figures=false", *cluster, *GRID]).failed)


def read_plainly(store):
    """Each row's numbers by its key, kernel and layer, with nothing but xarray."""
    with warnings.catch_warnings(action="error"):
        data = xr.open_zarr(store, chunks=None).load()
    assert (data.status == "ok").all(), "a cell is marked as failed"
    places = list(zip(*(data[name].values.tolist() for name in ("key", "kernel", "layer")), strict=True))
    assert len(set(places)) == len(places), "a row was stored twice"
    rows = {place: [[ks, w1]] for place, ks, w1 in zip(places, data.ks.values, data.w1.values, strict=True)}
    for name in ("eigenvalues", "curve_x", "curve_pdf", "curve_cdf"):
        (dimension,) = data[name].dims
        counts = next(item for item in data.values() if item.attrs.get("sample_dimension") == dimension)
        for place, part in zip(places, np.split(data[name].values, np.cumsum(counts.values)), strict=False):
            rows[place].append(part)
    return {place: np.concatenate(parts) for place, parts in rows.items()}


def log_of(store):
    log = Path(f"{store}.log")
    return log.read_text().split("\n")[:-1] if log.exists() else []


def check(store, reference, *, complete):
    """The largest difference from the reference."""
    committed = set(log_of(store)) - {"committing"}
    if not committed and not Path(store, ".zmetadata").exists():
        return 0.0
    rows = read_plainly(store)
    keys = committed | {key for key, _, _ in rows}
    assert rows.keys() == {place for place in reference if complete or place[0] in keys}, "rows are missing"
    for place, values in rows.items():
        np.testing.assert_allclose(values, reference[place], rtol=0, atol=1e-10)
    return max((np.abs(values - reference[place]).max() for place, values in rows.items()), default=0.0)


class Trial:
    def __init__(self, client, seed):
        self.client, self.rng = client, random.Random(seed)
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload(PRELOAD)
        self.stores, self.difference = 0, 0.0
        self.start("warm.zarr").join()
        started = time.perf_counter()
        self.start("reference.zarr").join()
        self.seconds = time.perf_counter() - started
        self.reference = read_plainly("reference.zarr")

    @property
    def store(self):
        return f"{self.stores}.zarr"

    def start(self, store):
        from sweep_kills import drive  # By a name that the child can import.

        driver = self.context.Process(target=drive, args=(store, self.client.scheduler.address))
        driver.start()
        return driver

    def check(self, *, complete):
        self.difference = max(self.difference, check(self.store, self.reference, complete=complete))

    def finish(self, driver):
        driver.join()
        assert driver.exitcode == 0, f"the driver ended with {driver.exitcode}"
        self.check(complete=True)
        self.stores += 1

    def kill_drivers(self, count):
        """Returns how many died inside a commit."""
        inside = 0
        while count:
            lines, driver = len(log_of(self.store)), self.start(self.store)
            # One in five is killed as it starts, while it makes or locks the store; the rest once they are writing.
            while count % 5 and driver.is_alive() and len(log_of(self.store)) == lines:
                time.sleep(0.002)
            driver.join(self.rng.uniform(0, self.seconds / 2))
            driver.kill()
            driver.join()
            if driver.exitcode != -signal.SIGKILL:
                self.finish(driver)
                continue
            count -= 1
            inside += log_of(self.store)[lines:][-1:] == ["committing"]
            self.check(complete=False)
        self.finish(self.start(self.store))
        return inside

    def kill_workers(self, count):
        """Each is killed while it has tasks."""
        while count:
            driver = self.start(self.store)
            while count and driver.is_alive():
                self.client.wait_for_workers(2, timeout=120)
                driver.join(self.rng.uniform(0, self.seconds / 2))
                if busy := [address for address, tasks in self.client.processing().items() if tasks]:
                    victim = self.rng.choice(busy)
                    nannies = self.client.cluster.workers.values()
                    os.kill(next(nanny.pid for nanny in nannies if nanny.worker_address == victim), signal.SIGKILL)
                    count -= 1
                    self.check(complete=False)
            self.finish(driver)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--drivers", type=int, default=50)
    parser.add_argument("--workers", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    local = cluster_settings({"kind": "local", "workers": 2, "threads": 1, "memory": None})
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), open_cluster(local) as cluster:
        trial = Trial(cluster.client, args.seed)
        inside = trial.kill_drivers(args.drivers)
        print(f"{args.drivers} drivers killed, {inside} of them inside a commit", flush=True)
        trial.kill_workers(args.workers)
        print(f"{args.workers} workers killed")
    print(f"all {trial.stores} stores equal the uninterrupted one; the largest difference is {trial.difference:.1e}")


if __name__ == "__main__":
    main()
