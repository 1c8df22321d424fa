"""When a user's function counts as changed, and what reaches the workers."""

import hashlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from spectral_workflows import open_store, user_code
from spectral_workflows.numerics import numerics_version

MODULE = """
import functools, threading
import {sibling}
from {sibling} import CAP
TABLE, NAMES, LOCK = np.array([1.0, 2.0]), {{"a", "b", "c"}}, threading.Lock
class Scale:
    def __init__(self, by): self.by = by
    def apply(self, x): return self.by * x
SCALE = Scale(3)
@functools.cache
def helper(x): return x + 10
def late(x):
    from {late} import FLOOR
    return FLOOR
def f(x, power=2):
    return CAP * {sibling}.twice(x) * TABLE[0] * SCALE.apply(helper(x)) ** power * len(NAMES) + late(x)
def unrelated(x): return 77
"""


@pytest.fixture
def modules(own_module):
    name = own_module("")
    sibling, late = f"{name}_constants", f"{name}_late"
    own_module(MODULE.format(sibling=sibling, late=late))
    Path(f"{sibling}.py").write_text("CAP = 6\ndef twice(x): return 2 * x\n")
    Path(f"{late}.py").write_text("FLOOR = 5\n")
    yield name
    for each in (sibling, late):
        sys.modules.pop(each, None)


@pytest.mark.parametrize(
    ("suffix", "old", "new"),
    [
        ("", "power=2", "power=3"),
        ("", "[1.0, 2.0]", "[1.5, 2.0]"),
        ("", "Scale(3)", "Scale(4)"),
        ("", "self.by * x", "self.by + x"),
        ("", "x + 10", "x + 11"),
        ("", '"c"', '"c", "d"'),
        ("_constants", "CAP = 6", "CAP = 7"),
        ("_constants", "2 * x", "3 * x"),
        ("_late", "5", "4"),
        ("", "return 77", "return 78\n\ndef added(): pass"),
        ("", "import functools", "# A remark.\nimport functools"),
    ],
)
def test_the_hash_changes_just_when_the_function_does(modules, suffix, old, new):
    def state():
        function = user_code.load(f"{modules}:f")
        return user_code.fingerprint(function), function(1.0)

    before, file = state(), Path(f"{modules}{suffix}.py")
    assert state() == before
    file.write_text(file.read_text().replace(old, new))
    after = state()
    assert (after[0] != before[0]) == (after[1] != before[1]) == ("77" not in old and "import" not in old)


def test_the_hash_is_the_same_in_another_process_and_folder(modules, tmp_path):
    (tmp_path / "copy").mkdir()
    for file in tmp_path.glob("*.py"):
        (tmp_path / "copy" / file.name).write_text(file.read_text())
    code = f"from spectral_workflows import user_code as u; print(u.fingerprint(u.load('{modules}:f')))"
    there = subprocess.check_output([sys.executable, "-c", code], cwd="copy", text=True, env={"PYTHONHASHSEED": "1"})
    assert there.strip() == user_code.fingerprint(user_code.load(f"{modules}:f"))


@pytest.mark.slow
def test_a_neighbours_constant_reaches_the_workers_and_its_edit_is_noticed(sweep, own_module):
    """The workers run in another folder. The cap is beyond the points at which a function is probed."""
    name = own_module("")
    own_module(
        f"import {name}_c as c\n"
        f"def f(x):\n    from {name}_c import CAP\n    return np.clip(x, 0, CAP)\n"
        "def df(x): return 1.0 * ((0 < x) & (x < c.CAP))"
    )
    network = ["grid.normalize=false", "grid.weight_scale=4", "kernels=ck", "layers=last", "grid.depth=1"]
    tops = []
    for cap in (6, 100):
        Path(f"{name}_c.py").write_text(f"CAP = {cap}\n")
        assert sweep(f"grid.activation={{function:{name}:f,derivative:{name}:df}}", *network).computed == 1
        store = open_store("out.zarr")
        tops.append(store.eigenvalues(store.frame().index.item())[-1])
    sweep("grid.activation=relu", *network, "store=relu.zarr")
    # No preactivation reaches 100, which is over ten standard deviations.
    assert tops[0] < tops[1] == pytest.approx(open_store("relu.zarr").eigenvalues(0)[-1], rel=1e-12)


def test_numpy_draws_what_it_did_for_the_released_stores():
    """If not, rows go under another basis, and old ones are no longer reused: see `numerics_version`."""
    assert numerics_version() == 1
    assert np.random.default_rng(0).standard_normal() == pytest.approx(0.1257302210933933, rel=1e-14)


@pytest.mark.parametrize(("derivative", "kept"), [("return 1.0 * (x > 0)", True), ("x[:] = x > 0; return x", False)])
def test_released_rows_are_not_reused_if_the_derivative_works_in_place(cells_of, own_module, derivative, kept):
    name = own_module(f"def f(x): return np.maximum(x, 0)\ndef df(x): {derivative}")
    (cell,) = cells_of(f"grid.activation={{function:{name}:f,derivative:{name}:df}}").values()
    probe = np.linspace(-4.1, 4.3, 41) + 1 / 173
    values = ",".join(f"{value:.9e}" for value in [*np.maximum(probe, 0), *1.0 * (probe > 0)])
    released = hashlib.sha256(Path(f"{name}.py").read_bytes() * 2 + values.encode()).hexdigest()
    assert (cell.activation[0].file_hash == released) == kept


def test_a_library_of_another_environment_is_not_the_users_code(tmp_path):
    """Following a function into all of NumPy would never end."""
    assert not user_code.is_users_file(str(tmp_path / "lib/python3.11/site-packages/numpy/__init__.py"))
    assert user_code.is_users_file(str(tmp_path / "project/mine.py"))


@pytest.mark.parametrize("folder", ["modules/lib/site-packages", "target"])
def test_a_library_on_pythonpath_is_not_the_users_code(folder, tmp_path, monkeypatch):
    """Else all of NumPy would be hashed, and sent to the workers, with each function that uses it."""
    is_users_file = user_code.is_users_file
    library = tmp_path / folder
    (library / "some_dist-1.dist-info").mkdir(parents=True)
    if folder == "target":
        (library / "some_dist-1.dist-info/RECORD").write_text("package/a.py,,\nsingle.py,,\n../../bin/tool,,\n")
    monkeypatch.syspath_prepend(library)
    assert not is_users_file(str(library / "package/a.py"))
    assert not is_users_file(str(library / "single.py"))
    assert is_users_file(str(library / "mine.py")) == (folder == "target")
    assert is_users_file(str(tmp_path / "mine.py"))
