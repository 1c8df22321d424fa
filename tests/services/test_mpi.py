import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from services.daemons import program, unavailable, wait_for
from services.sweeps import assert_same_results

pytestmark = pytest.mark.service

RECIPE = Path(__file__).parents[2] / "cluster" / "mpi.sbatch"


@pytest.fixture
def mpirun(tmp_path, monkeypatch):
    """MPICH's mpirun, first on the PATH. It listens on every address, so it gets a network with only loopback."""
    launcher, unshare, ip = map(program, ("mpirun.mpich", "unshare", "ip"))
    if subprocess.run([unshare, "--net", "true"], capture_output=True).returncode:
        unavailable("making a network namespace needs root")
    folder = tmp_path / "mpi"
    folder.mkdir()
    # Debian's name for the library is not the one that the mpi4py wheel asks for.
    (folder / "libmpi.so.12").symlink_to(next(Path("/usr/lib").glob("*/libmpich.so.12")))
    isolated = f'{ip} link set lo up && hostname localhost && exec {launcher} -launcher fork "$@"'
    script = folder / "mpirun"
    script.write_text(f'#!/bin/sh\nexec {unshare} --net --uts sh -c {shlex.quote(isolated)} sh "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    return script


def test_mpi_recipe_over_tls_gives_the_local_store(mpirun, slurm, workspace, local_store, monkeypatch):
    for name, value in workspace.environment.items():
        monkeypatch.setenv(name, value)
    arguments = workspace.arguments("cluster.interface=lo", "cluster.tls=true")
    job = slurm("sbatch", "--parsable", f"--output={workspace.log}", RECIPE, *arguments, cwd=workspace.folder)
    wait_for(lambda: job not in slurm.jobs(), "the job to end")
    assert "ExitCode=0:0" in slurm("scontrol", "show", "job", job), workspace.output
    assert not re.search("Traceback|distributed", workspace.output)
    assert_same_results(workspace.store, local_store)


def test_an_error_in_the_driver_ends_every_rank(mpirun, workspace):
    workspace.store.mkdir()
    (workspace.store / "thesis.tex").touch()
    assert workspace.run("cluster=mpi", "cluster.interface=lo", prefix=[mpirun, "-n", "3"]) == 2
    assert workspace.output.count("error:") == 1


def test_too_few_ranks_are_refused(mpirun, workspace):
    assert workspace.run("cluster=mpi", "cluster.interface=lo", prefix=[mpirun, "-n", "1"]) == 2
    assert "needs at least 3 ranks" in workspace.output
