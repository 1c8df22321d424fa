"""Cells that fail or hang, and output that can't be written, lose nothing."""

import errno
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
import xarray as xr

from spectral_workflows import UsageError, open_store, rerun
from spectral_workflows.cli import main
from spectral_workflows.store.merge import merge_stores

# Misbehaves in networks on 23 samples, while the file `broken` exists.
FAULTY = """
import re, time
def f(x):
    while x.size == 23 * 46 and os.path.exists({flag!r}):
        {fault}
    return np.tanh(x)
"""


@pytest.fixture
def faulty(own_module, tmp_path):
    (flag := tmp_path / "broken").touch()
    yield lambda fault: f"grid.activation={own_module(FAULTY.format(flag=str(flag), fault=fault))}:f"
    flag.unlink(missing_ok=True)


@pytest.mark.slow
def test_a_failed_simulation_leaves_the_theory_in_place(sweep, faulty, capsys):
    cell = faulty("raise MemoryError('no room')"), "grid.n=23", "kernels=ck", "layers=last"
    sweep(*cell, "simulate=false")
    assert sweep(*cell).failed == 1
    assert "failed: simulation: MemoryError: no room" in capsys.readouterr().err
    merge_stores(["out.zarr"], "merged.zarr")
    for store in map(open_store, ("out.zarr", "merged.zarr")):
        assert store.frame().status.tolist() == ["ok"] and store.law(0).support and len(store.progress.failed) == 1
    assert xr.open_zarr("out.zarr").status.values.tolist() == ["ok"]
    with pytest.raises(MemoryError):
        rerun("out.zarr", 0)
    Path("broken").unlink()
    assert sweep(*cell).computed == 1
    assert open_store("out.zarr").frame()[["simulated", "error"]].to_numpy().tolist() == [[True, ""]]


@pytest.mark.slow
def test_a_hanging_cell_is_named_and_the_rest_of_its_batch_commits(sweep, faulty, capsys, monkeypatch):
    monkeypatch.setattr("spectral_workflows.driver.dispatch._NAMED_SECONDS", 3)
    stored_meanwhile = set()

    def watch():
        deadline = time.monotonic() + 120
        while len(stored_meanwhile) < 2 and time.monotonic() < deadline:
            time.sleep(0.2)
            with suppress(UsageError):  # Not made yet.
                stored_meanwhile.update(open_store("out.zarr").frame().n)
        Path("broken").unlink()

    network = faulty("time.sleep(0.1)")
    watcher = threading.Thread(target=watch)
    watcher.start()
    result = sweep(network, "grid.n=22,23,24", "kernels=ck", "layers=last")
    watcher.join()
    assert (stored_meanwhile, result.computed, xr.open_zarr("out.zarr").sizes["spectrum"]) == ({22, 24}, 3, 3)
    (named, *_) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("still running")]
    assert " n=23 " in named


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    ["time.sleep(1000)", "re.match('(a*)*b', 'a' * 100)"],
    ids=["asleep", "in compiled code that keeps the GIL"],
)
def test_a_cell_past_the_time_limit_fails_alone(sweep, faulty, fault):
    result = sweep(faulty(fault), "grid.n=22,23,24", "kernels=ck", "layers=last", "time_limit=2s")
    rows = open_store("out.zarr").frame().set_index("n")
    assert (result.computed, result.failed, sorted(rows.index[rows.status == "ok"])) == (2, 1, [22, 24])
    assert "time_limit" in rows.error[23]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "others_too"), [("time.sleep(1000)", False), ("os._exit(1)", True)])
def test_a_measure_that_hangs_or_kills_its_worker_leaves_the_cell(sweep, own_module, fault, others_too):
    name = own_module(f"import time\ndef bad(eigenvalues): {fault}")
    assert sweep(f"measures=[{name}:bad,effective_rank]", "kernels=ntk", "time_limit=2s").failed == 1
    (row,) = open_store("out.zarr").frame().itertuples()
    assert row.status == "ok" and row.w1 > 0 and row.error.startswith("bad: ")
    assert ("effective_rank" in row.error) == others_too != hasattr(row, "effective_rank")


@pytest.mark.parametrize("words", [["report", "--out", "report.html"], ["figures", "--only", "spectra"]])
def test_a_failed_write_leaves_the_old_file(sweep, words, monkeypatch, capsys):
    def fill_the_disk(path, content):
        with path.open("wb") as file:
            file.write(content[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    sweep("kernels=ck", "layers=last")
    Path("figures").mkdir()
    old = [Path("report.html"), Path("figures/spectra.png")]
    for path in old:
        path.write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    assert main([words[0], "out.zarr", *words[1:]]) == 2 and "No space left" in capsys.readouterr().err
    assert [path.read_text() for path in old] == ["old"] * 2 and not list(Path().rglob("*.part"))


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("name", ["query", "status"])
def test_output_to_a_full_disk_is_one_line(name):
    command = [sys.executable, "-m", "spectral_workflows", name, Path(__file__).parents[1] / "store/version1.zarr"]
    with open("/dev/full", "w") as full:
        run = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (run.returncode, run.stderr) == (2, "error: can't write the output: No space left on device\n")
