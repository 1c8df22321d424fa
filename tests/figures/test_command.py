from xml.etree import ElementTree

import matplotlib
import pytest

from drawn import only_plot, row, store_of, wishart_arrays
from spectral_workflows.cli import main
from spectral_workflows.figures import render

AWKWARD = r"a$\frac$<b>.npy"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    rows = [row(wishart_arrays(0.5), input=AWKWARD), row(results={"status": "failed"})]
    return store_of(tmp_path_factory.mktemp("command"), rows)


def test_each_format_is_written(store, tmp_path, capsys):
    assert main(["figures", str(store.location), "--out", str(tmp_path / "new"), "--format", "png,pdf,svg"]) == 0
    for suffix, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
        assert (tmp_path / "new" / f"spectra.{suffix}").read_bytes().startswith(start)
    printed = capsys.readouterr().out
    assert str(tmp_path / "new" / "spectra.png") in printed
    assert "Failed cells are left out: 1." in printed


def test_a_users_text_stays_text(store):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        svg = render(only_plot(store, "spectra").figure, "svg")
    assert AWKWARD in "".join(ElementTree.fromstring(svg).itertext())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--format", "jpeg"], "--format 'jpeg' is unknown; choose from png, pdf, svg"),
        (["--only", "pie"], "--only 'pie' is unknown"),
        (["activation=relu"], "no finished rows that match activation=relu"),
        (["--only", "convergence"], "no finished rows for convergence"),
        (["--value", "n"], "needs two parameters that vary"),
        (["--out", __file__], "can't write figures to"),
    ],
)
def test_bad_requests_get_one_line(store, words, message, capsys):
    assert main(["figures", str(store.location), *words]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
