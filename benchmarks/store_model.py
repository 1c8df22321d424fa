"""Random sequences of commands on real stores, against a simple model of what those should hold.

python benchmarks/store_model.py [--sequences 40] [--steps 25] [--first-seed 0]

A step is a run, an extension, a measure or a merge, which may fail or be killed with SIGKILL as it replaces a random
file; or a copy, damage followed by a salvage, an append with xarray, or an edit of the user's code. After each, the
store must hold just what the model does, with the numbers of a clean run, for our reader and for plain xarray.
"""

import argparse
import contextlib
import copy
import io
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import harness
import numpy as np
import xarray as xr

from spectral_workflows import open_store
from spectral_workflows.cli import main as command
from spectral_workflows.clusters import cluster_settings, open_cluster
from spectral_workflows.store.metadata import BACKUP, CONSOLIDATED

SEEDS, KERNELS, RIDGES, STORES = range(3), ("ck", "ntk"), (0.1, 1.0, 10.0), ("a.zarr", "b.zarr")
GRID = ["grid.activation=modelled:f", "grid.depth=1", "grid.n=12", "layers=last", "figures=false"]
MODULE = """
import os
import numpy as np
def f(x):
    if x.size == 12 * 24 and os.path.exists({folder!r} + "/network fails"):
        raise MemoryError
    return np.tanh({gain} * x)
def top(eigenvalues):
    if os.path.exists({folder!r} + "/measure fails"):
        raise RuntimeError
    return {factor} * eigenvalues[-1]
"""
STEPS = {"run": 6, "extend": 2, "measure": 3, "fail": 3, "merge": 3, "copy": 1, "append": 2, "edit": 2, "damage": 1}
PRELOAD = ["xarray", *(f"spectral_workflows.driver.{name}" for name in ("sweep", "execute", "summary", "measure"))]


class Top(NamedTuple):
    """The state of the measure `top` on a row."""

    factor: int
    time: int
    simulated: bool
    failed: bool


@dataclass
class Row:
    gain: int  # Of the activation, so it stands for the basis.
    time: int
    ok: bool = True
    simulated: bool = False
    simulation_failed: bool = False
    top: Top | None = None
    predicted_at: set = field(default_factory=set)
    simulated_at: set = field(default_factory=set)
    mine: float | None = None

    def visible(self):
        top = self.top.factor if self.top and self.top.simulated and not self.top.failed else None
        error = not self.ok or self.simulation_failed or bool(self.top and self.top.failed)
        return self.gain, self.ok, self.simulated, error, top, self.predicted_at, self.simulated_at, self.mine


class Sweep(NamedTuple):
    seeds: list
    kernels: list
    simulate: bool
    top: bool
    ridges: list

    def overrides(self):
        lists = {"grid.seed": self.seeds, "kernels": self.kernels, "ridges": self.ridges}
        words = [f"{name}=[{','.join(map(str, values))}]" for name, values in lists.items()]
        return [*words, f"simulate={self.simulate}", f"measures=[{'modelled:top' * self.top}]"]


@dataclass
class Model:
    """One store: its rows by seed and kernel, and its sweeps by time."""

    rows: dict = field(default_factory=dict)
    sweeps: dict = field(default_factory=dict)
    #: Whether its last writer was killed, and so has left zarr's own metadata behind.
    killed: bool = False

    def run(self, sweep, gain, factor, time, failing):
        self.sweeps[time] = sweep
        for place in itertools.product(sweep.seeds, sweep.kernels):
            row = self.rows.get(place)
            valid = row is not None and row.ok and row.gain == gain
            if not valid or sweep.simulate > row.simulated:
                if sweep.simulate and failing == "network":
                    self.rows[place] = row if valid else Row(gain, time, ok=False)
                    self.rows[place].simulation_failed = valid
                    continue
                row = self.rows[place] = row if valid else Row(gain, time)
                row.time, row.simulated, row.simulation_failed = time, sweep.simulate, False
            row.predicted_at |= set(sweep.ridges)
            row.simulated_at |= set(sweep.ridges if row.simulated else ())
            if sweep.top:
                self.measure(row, factor, time, failing)

    @staticmethod
    def measure(row, factor, time, failing):
        old = row.top
        if row.ok and (old is None or old.factor != factor or old.failed or old.simulated < row.simulated):
            row.top = Top(factor, time, row.simulated, row.simulated and failing == "measure")

    def merge(self, source):
        self.sweeps |= source.sweeps
        for place, theirs in copy.deepcopy(source.rows).items():
            ours = self.rows.setdefault(place, theirs)
            if ours.gain != theirs.gain:
                self.rows[place] = max(ours, theirs, key=lambda row: row.time)
                continue
            best, other = sorted((ours, theirs), key=lambda row: (not row.ok, not row.simulated))
            self.rows[place] = best
            if other.ok:
                best.predicted_at |= other.predicted_at
                best.simulated_at |= other.simulated_at
                best.simulation_failed = (best.simulation_failed or other.simulation_failed) and not best.simulated
                best.mine = other.mine if best.mine is None else best.mine
                tops = [top for top in (best.top, other.top) if top]
                same = len({top.factor for top in tops}) == 1
                merit = (
                    (lambda top: (top.simulated, not top.failed, top.failed * top.time))
                    if same
                    else lambda top: top.time
                )
                best.top = max(tops, key=merit, default=None)


def quietly(words):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        return command(words), out.getvalue()


def same_content(one, other):
    return other.exists() and one.read_bytes() == other.read_bytes()


def killed_at(count, words, folder):
    """Run a command, and die just after it has replaced that many files."""
    os.chdir(folder)
    replace, replaced = Path.replace, itertools.count(1)

    def replace_then_die(source, target):
        replace(source, target)
        if next(replaced) == count:
            os.kill(os.getpid(), signal.SIGKILL)

    Path.replace = replace_then_die
    quietly(words)


class World:
    def __init__(self, address, processes):
        self.cluster, self.processes = ["cluster=address", f"cluster.address={address}"], processes
        self.counts, self.clean, self.gains = Counter(), {}, {}
        for gain in (1, 2):
            self.write_module(gain, 1)
            everything = Sweep(SEEDS, KERNELS, True, False, RIDGES)
            assert quietly(["run", f"store=clean{gain}.zarr", *GRID, *everything.overrides(), *self.cluster])[0] == 0
            store = open_store(f"clean{gain}.zarr")
            for row in store.frame().itertuples():
                self.gains[row.basis] = gain
                self.clean[gain, row.seed, row.kernel] = {name: store.array(row.Index, name) for name in store.arrays}

    def write_module(self, gain, factor):
        self.gain, self.factor = gain, factor
        Path("modelled.py").write_text(MODULE.format(folder=os.getcwd(), gain=gain, factor=factor))

    def play(self, seed, steps):
        self.rng, self.models = random.Random(seed), {}
        self.write_module(1, 1)
        for name in STORES:
            shutil.rmtree(name, ignore_errors=True)
        # Each kind comes up within a round of them, so that a short sequence has them all too.
        kinds = [kind for _ in range(steps) for kind in self.rng.sample(list(STEPS), 21, counts=STEPS.values())]
        for self.time, kind in enumerate(kinds[:steps]):
            name, self.other = self.rng.sample(STORES, 2)
            if kind in ("merge", "copy") and self.other not in self.models:
                name, self.other = self.other, name
            source = self.other if kind in ("merge", "copy") else name
            if kind not in ("fail", "edit") and not (source in self.models and self.models[source].rows):
                kind = "run"
            self.counts[kind] += 1
            try:
                getattr(self, kind)(name)
                if name in self.models:
                    self.check(name)
            except Exception as error:
                error.add_note(f"in sequence {seed}, at step {self.time}: {kind} on {name}")
                raise

    @staticmethod
    def mark(time):
        """A time limit that is never reached, by which a step's run is known in a store."""
        return f"{1000 + time}s"

    def some(self, values, least=1):
        return sorted(self.rng.sample(list(values), self.rng.randint(least, len(values))))

    def perform(self, name, words, change, failing=None):
        """`change` does to a model what the command should do to the store."""
        before = self.models.get(name, Model())
        after = copy.deepcopy(before)
        change(after)
        after.killed = False
        flag = Path(f"{failing} fails")
        flag.touch()
        try:
            if self.rng.random() < 0.3:
                self.counts["kill"] += 1
                # The first few files open the run, the next hundred or so are its commits, and the rest are copies.
                child = self.processes.Process(target=killed_at, args=(self.rng.randint(1, 100), words, os.getcwd()))
                child.start()
                child.join()
                self.models[name] = self.after_kill(name, before, after) if child.exitcode else after
                if self.models[name]:
                    return
            code, said = quietly(words)
            assert code == 0 or (code == 1 and failing), said
            self.models[name] = after
        finally:
            flag.unlink()

    def after_kill(self, name, before, after):
        """Each cell is wholly as it was, or wholly as it was to become. None if that can't be told: then resume."""
        found, store = self.read(name), open_store(name)
        # A merge commits the target's own rows apart from those that it copies.
        merging = after.sweeps.get(self.time) is None
        recorded = {run["config"]["time_limit"] for run in store.runs.values() if "config" in run}
        model = Model(
            {}, {time: each for time, each in after.sweeps.items() if self.mark(time) in recorded}, killed=True
        )
        alike = False
        for seed in SEEDS:
            places = [(seed, kernel) for kernel in KERNELS]
            for group in [[place] for place in places] if merging else [places]:
                fitting = [
                    each
                    for each in (before, after)
                    if all(
                        found.get(place) == ((place in each.rows and each.rows[place].visible()) or None)
                        for place in group
                    )
                ]
                assert fitting, f"{group} is neither as before nor as after"
                if len(fitting) == 2 and any(before.rows.get(place) != after.rows.get(place) for place in group):
                    alike = True  # They differ only in their times, or in a measure that has no value.
                model.rows |= {place: fitting[0].rows[place] for place in group if place in fitting[0].rows}
        return None if alike else model

    def run(self, name, failing=None):
        plain = failing == "network"
        choose = self.rng.random
        sweep = Sweep(
            self.some(SEEDS),
            self.some(KERNELS),
            bool(failing) or choose() < 0.6,
            failing == "measure" or (not plain and choose() < 0.4),
            self.some(RIDGES) if not plain and choose() < 0.4 else [],
        )
        words = ["run", f"store={name}", *GRID, *sweep.overrides(), f"time_limit={self.mark(self.time)}", *self.cluster]
        self.perform(name, words, lambda model: model.run(sweep, self.gain, self.factor, self.time, failing), failing)

    def fail(self, name):
        self.run(name, self.rng.choice(["network", "measure"]))

    def extend(self, name):
        sweeps = self.models[name].sweeps
        sweep = sweeps[max(sweeps)]._replace(seeds=self.some(SEEDS))
        words = ["extend", name, sweep.overrides()[0], f"time_limit={self.mark(self.time)}"]
        self.perform(name, words, lambda model: model.run(sweep, self.gain, self.factor, self.time, None))

    def measure(self, name):
        rows = self.models[name].rows
        seed = self.rng.choice([seed for (seed, _), row in rows.items() if row.ok] or [None])

        def change(model):
            for place, row in model.rows.items():
                if place[0] == seed:
                    model.measure(row, self.factor, self.time, None)

        if seed is not None:
            self.perform(name, ["measure", name, "modelled:top", f"seed={seed}", *self.cluster], change)

    def merge(self, name):
        self.perform(name, ["merge", self.other, "--out", name], lambda model: model.merge(self.models[self.other]))

    def copy(self, name):
        shutil.rmtree(name, ignore_errors=True)
        shutil.copytree(self.other, name)
        self.models[name] = copy.deepcopy(self.models[self.other])

    def edit(self, _):
        self.write_module(*((3 - self.gain, self.factor) if self.rng.random() < 0.4 else (self.gain, 3 - self.factor)))

    def append(self, name):
        """The whole Dataset written back, or a new one with no attributes."""
        data, model = xr.open_zarr(name, chunks=None), self.models[name]
        if model.killed and not same_content(Path(name, CONSOLIDATED), Path(name, BACKUP)):
            return  # Killed before its last commit had a backup. An append undoes that commit, as documented.
        mine = 0 * data.n + self.time + 0.5
        added = data.assign(mine=mine) if self.rng.random() < 0.5 else mine.to_dataset(name="mine").drop_attrs()
        try:
            added.to_zarr(name, mode="a", zarr_format=2)
        except ValueError:  # xarray finds two sizes of one dimension, and writes nothing.
            assert model.killed
            return
        for row in model.rows.values():
            row.mine = self.time + 0.5

    def damage(self, name):
        """Lose or corrupt a file. What is salvaged must be right, and only rows or measures that need it are lost."""
        model = self.models[name]
        variables = ["w1", "key", "eigenvalues", "eigenvalues_count", "top", "gcv_predicted", "measured", "planned_run"]
        lost = self.rng.choice(
            [path for each in variables if (path := Path(name, each, "0")).exists()] + [Path(name, ".zmetadata")]
        )
        lost.write_bytes(lost.read_bytes()[:-3]) if self.rng.random() < 0.5 else lost.unlink()
        code, said = quietly(["verify", name])
        if code == 0:  # The chunk held only the fill value.
            return
        assert code == 1 and quietly(["verify", name, "--salvage", "salvaged.zarr"])[0] == 0, said
        shutil.rmtree(name)
        os.rename("salvaged.zarr", name)
        model.killed, variable = False, lost.parent.name
        if variable in ("w1", "key", "eigenvalues_count"):
            model.rows = {}
        elif variable == "eigenvalues":
            # Rows that the lost ones had superseded come back, and the model doesn't keep those.
            found = self.read(name)
            assert all(found[place] == row.visible() for place, row in model.rows.items() if not row.simulated)
            assert not any(simulated for _, _, simulated, *_ in found.values())
            self.models[name] = None
        for row in model.rows.values():
            if variable in ("top", "measured"):
                row.top = None
            if variable in ("gcv_predicted", "measured"):
                row.predicted_at, row.simulated_at = set(), set()
            row.simulation_failed &= variable != "measured"

    def read(self, name):
        """What is visible of each row. Its numbers are checked on the way."""
        store, found = open_store(name), {}
        rows = store.frame().reindex(columns=list({*store.columns, "top", "mine"}))
        for row in rows.itertuples():
            gain = self.gains[row.basis]
            clean = self.clean[gain, row.seed, row.kernel]
            arrays = {each: store.array(row.Index, each) if each in store.arrays else np.empty(0) for each in clean}
            # Workers may differ in their number of threads, and so in round-off.
            same = lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)  # noqa: E731
            same(arrays["eigenvalues"], clean["eigenvalues"] if row.simulated else [])
            same(arrays["curve_pdf"], clean["curve_pdf"] if row.status == "ok" else [])
            assert np.isfinite(row.w1) == row.simulated
            done = []
            for each in ("gcv_predicted", "gcv_simulated"):
                at = {
                    ridge: value for ridge, value in zip(arrays["ridges"], arrays[each], strict=False) if value == value
                }
                same(list(at.values()), [clean[each][RIDGES.index(ridge)] for ridge in at])
                done.append(set(at))
            top = None if np.isnan(row.top) else round(row.top / clean["eigenvalues"][-1], 8)
            mine = None if np.isnan(row.mine) else row.mine
            found[row.seed, row.kernel] = gain, row.status == "ok", row.simulated, row.error != "", top, *done, mine
        return found

    def check(self, name):
        found, model = self.read(name), self.models[name]
        code, said = quietly(["verify", name])
        assert code == 0, said
        if model is None:
            shutil.rmtree(name)
            del self.models[name]
            self.counts["restart"] += 1
            return
        expected = {place: row.visible() for place, row in model.rows.items()}
        assert found == expected, {
            at: (found.get(at), expected.get(at)) for at in {*found, *expected} if found.get(at) != expected.get(at)
        }
        if not model.killed:
            data, table = xr.open_zarr(name, chunks=None), open_store(name).table
            identity = data[["key", "kernel", "layer", "epoch"]].to_dataframe()
            current = data.isel(spectrum=identity.index[~identity.duplicated(keep="last")])
            for column in {"status", "error", "w1", "top", "mine", "ridges_count"} & set(table):
                np.testing.assert_array_equal(current[column], table[column])


def play(address, seeds, steps):
    """Returns how many steps of each kind were taken."""
    warnings.filterwarnings("ignore", "Object at .* is not recognized")  # zarr, on what a killed run leaves.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(PRELOAD)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        world = World(address, processes)
        for seed in seeds:
            world.play(seed, steps)
    return world.counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sequences", type=int, default=40)
    parser.add_argument("--steps", type=int, default=25)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--address", help="of a Dask scheduler to use; by default one is started")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if not args.address:
            cluster = stack.enter_context(open_cluster(cluster_settings({"kind": "local", "workers": 1, "threads": 1})))
            args.address = cluster.client.scheduler.address
        counts = play(args.address, range(args.first_seed, args.first_seed + args.sequences), args.steps)
    print(f"{args.sequences} sequences of {args.steps} steps agree with the model: {dict(sorted(counts.items()))}")


if __name__ == "__main__":
    from store_model import main as by_name  # So that a child can import what it is to run.

    harness.start()
    sys.exit(by_name())
