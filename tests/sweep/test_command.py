"""The command as a user runs it: in its own process, with its own cluster."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from spectral_workflows import UsageError, open_store
from spectral_workflows.analysis.rates import fit_rate

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "spectral_workflows"]


def stored_cells(location):
    try:
        return open_store(location).frame(columns=["key"]).key.nunique()
    except UsageError:  # Not made yet.
        return 0


def test_a_built_wheel_holds_every_file(tmp_path):
    """An ignore pattern can drop a folder silently. .ci/check-wheel runs the wheel."""
    uv = shutil.which("uv") or pytest.skip("building the wheel needs uv")
    subprocess.run([uv, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    install = [uv, "pip", "install", "--quiet", "--python", sys.executable, "--no-deps", "--target", site, wheel]
    subprocess.run(install, check=True)

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}

    assert files(site / "spectral_core") == files(ROOT / "spectral_core")
    configs = {"conf" / path for path in files(ROOT / "conf")}
    assert files(site / "spectral_workflows") == files(ROOT / "workflows/spectral_workflows") | configs


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_stopped_run_keeps_its_cells_and_leaves_no_process(number, tmp_path, sweep):
    grid = ["grid.activation=tanh", "grid.depth=2", "grid.n=24"]
    command = [*COMMAND, "run", "store=out.zarr", "cluster.workers=1", *grid, "grid.seed=range(5000)"]
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True) as driver:
        try:
            while driver.poll() is None and not stored_cells("out.zarr"):
                time.sleep(0.2)
            with pytest.raises(UsageError, match=str(driver.pid)):
                sweep()
            children = driver.children(recursive=True)
            # A terminal sends Ctrl-C to the whole group.
            (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)
            # The workers hold the pipe too, so this waits for them all.
            err = driver.communicate(timeout=60)[1]
        finally:
            if driver.poll() is None:
                driver.kill()
    _, alive = psutil.wait_procs(children, timeout=1)
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    kept = stored_cells("out.zarr")
    if number != signal.SIGKILL:
        assert driver.returncode == 128 + number
        said = [line for line in err.splitlines() if not line.endswith(" of 5,000 cells")]  # Less progress.
        assert said == [f"Stopped with {kept:,} of 5,000 cells stored. The same command resumes."]
    result = sweep(f"grid.seed=range({kept + 2})")
    assert result.reused > 0 and result.computed >= 2 and result.failed == 0
    # Other workers, with other numbers of threads, give the same to round-off.
    sweep("store=direct.zarr", "grid.seed=range(3)")
    resumed, direct = (open_store(name).cube(["seed<3"]).w1 for name in ("out.zarr", "direct.zarr"))
    np.testing.assert_allclose(resumed, direct, rtol=1e-10)


def test_ctrl_c_while_the_workers_start_is_quiet(tmp_path):
    command = [*COMMAND, "run", "cluster.workers=2", "grid.n=24", "grid.seed=range(5000)"]
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True) as driver:
        # Multiprocessing's resource tracker, and the process that is loading what the workers need.
        while driver.poll() is None and len(driver.children()) < 2:
            time.sleep(0.02)
        os.killpg(driver.pid, signal.SIGINT)
        err = driver.communicate(timeout=120)[1]
    assert driver.returncode == 130 and re.fullmatch(r"Stopped with \d+ of 10,000 cells.*\n", err), err


def test_killed_drivers_and_workers_lose_nothing():
    script = [
        sys.executable,
        ROOT / "benchmarks/sweep_kills.py",
        "--drivers=3",
        "--workers=1",
        "--shards=3",
        "--merges=3",
    ]
    run = subprocess.run(script, capture_output=True, text=True)
    assert run.returncode == 0 and "equal the uninterrupted one" in run.stdout, run.stderr


def test_the_convergence_sweep_shows_its_rates(scheduler_address, tmp_path):
    from spectral_workflows import run_sweep

    cluster = ["cluster=address", f"cluster.address={scheduler_address}"]
    run_sweep(["sweep=convergence", "scale=0.25", f"store={tmp_path}/out.zarr", "figures=false", *cluster])
    rows = open_store(tmp_path / "out.zarr").frame(["layer=last"])
    slopes = {kernel: fit_rate(group.n, group.w1).slope for kernel, group in rows.groupby("kernel")}
    # A rate of 1/n carries a factor of √log n, worth 0.1 here, and 16 seeds leave the NTK a standard error near 0.06.
    assert slopes == pytest.approx({"ck": -0.95, "surrogate": -0.95, "ntk": -0.55}, abs=0.2)


def test_real_images_follow_the_limit(sweep, data_folder):
    images = f"grid.input={data_folder / 'cifar10-first4000.npz'}"
    sweep(images, "grid.n=500", "grid.remove_pcs=10", "grid.activation=arctan", "grid.depth=5", "kernels=ck")
    last = open_store("out.zarr").frame(["layer=last"])
    # Gaussian inputs give about 5/n; real ones are allowed three times that.
    assert last.ks.item() < 0.03
