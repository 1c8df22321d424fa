import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import spectral_core as sc

SOLVE = """
import spectral_core as sc
from spectral_core.limit.continuation import solve_points
law = sc.limit_spectrum("ck", sc.MarchenkoPastur(0.25), [1], "tanh", layer=0)
print(law.stieltjes(0).real, sum(solve_points.stats.cache_hits.values()))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("home_is_writable", "hits"), [(True, [0, 1]), (False, [0])])
def test_a_read_only_install_solves(tmp_path, home_is_writable, hits):
    package = tmp_path / "spectral_core"
    shutil.copytree(Path(sc.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in a folder's place stops root as well, which permissions don't.
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    home = tmp_path / "home"
    home.mkdir() if home_is_writable else home.touch()
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}
    for expected in hits:
        done = subprocess.run([sys.executable, "-c", SOLVE], cwd=tmp_path, env=env, capture_output=True, check=True)
        value, found = done.stdout.split()
        assert (float(value), int(found)) == (pytest.approx(4 / 3, rel=1e-14), expected)  # E 1/x = 1 / (1 - γ).
