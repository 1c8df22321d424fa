"""A figure's size, texts and style, and its way into a LaTeX document."""

import re
import shutil
import subprocess
from itertools import product
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.text import Text
from PIL import Image

from drawn import only_plot, row, store_of, wishart_arrays
from spectral_workflows.cli import main

pytestmark = pytest.mark.slow
AWKWARD = r"a_b5%$3$#&{^}~\x--<é>"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    cells = product([AWKWARD, "gaussian"], [10, 20])
    rows = [row(wishart_arrays(4.0, 20), {"w1": 1e-6 / n, "ks": 1 / n}, input=name, n=n) for name, n in cells]
    return store_of(tmp_path_factory.mktemp("look"), rows)


def plot(store, out, *words):
    return main(["plot", str(store.location), "--y", "w1", "--x", "n", "--by", "input", "--out", str(out), *words])


def test_a_pdf_has_the_size_asked_for_and_no_type_3_font(store, tmp_path, capsys):
    with matplotlib.rc_context({"savefig.bbox": "tight"}):
        assert plot(store, tmp_path / "a.pdf", "--size", "127x50.8mm") == 0
    content = (tmp_path / "a.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 360 144 \]", content) and b"/Type3" not in content
    assert "activation = tanh, depth = 2" in capsys.readouterr().out


def test_texts_are_set_left_out_or_renamed(store, tmp_path):
    words = ["--title", AWKWARD, "--ylabel", "", "--rename", "gaussian", "noise, 5$"]
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert plot(store, tmp_path / "a.svg", *words) == 0
    texts = ["".join(text.itertext()) for text in ElementTree.parse(tmp_path / "a.svg").findall(".//{*}text")]
    assert texts.count(AWKWARD) == 2 and "noise, 5$" in texts and not any("mean" in text for text in texts)


def test_a_matplotlibrc_is_honoured_even_where_it_repeats_matplotlibs_defaults(store, tmp_path, monkeypatch):
    (tmp_path / "matplotlibrc").write_text("font.size: 10\nfigure.figsize: 6.4, 4.8\n")
    monkeypatch.chdir(tmp_path)
    figure = only_plot(store, "spectra", ["input=gaussian"]).figure
    assert figure.get_size_inches().tolist() == [6.4, 4.8]
    assert min(text.get_fontsize() for text in figure.findobj(Text)) == pytest.approx(8.33)  # "small"
    assert figure.axes[0].xaxis.label.get_fontsize() == 10 and figure.axes[0].spines["top"].get_visible()


def test_a_style_sets_size_resolution_and_colours(store, tmp_path):
    (tmp_path / "own").write_text("figure.figsize: 4, 3\nsavefig.dpi: 50\naxes.prop_cycle: cycler(color=['00ff00'])")
    assert plot(store, tmp_path / "a.png", "--style", str(tmp_path / "own")) == 0
    with Image.open(tmp_path / "a.png") as image:
        assert image.size == (200, 150)
        assert any(green > 200 > 100 > red for _, (red, green, *_) in image.getcolors(200 * 150))


@pytest.mark.parametrize(
    ("name", "words", "message"),
    [
        ("a.csv", [], "ends in .png, .pdf, .svg, .pgf"),
        ("a.png", ["--style", "nowhere"], "--style nowhere"),
        ("a.png", ["--xscale", "log", "--xlim", "0,1"], "a log axis has positive ends"),
        ("a.png", ["--size", "1x1", "--title", "long " * 9], "don't fit 1 x 1 inches"),
        ("a.png", ["--math", "--title", r"$\nothing$"], "Unknown symbol"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_the_old_file(store, tmp_path, name, words, message, capsys):
    (tmp_path / name).write_text("old")
    assert plot(store, tmp_path / name, *words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and (tmp_path / name).read_text() == "old"


def pages_of(pdf):
    return subprocess.run(["pdftotext", pdf, "-"], check=True, capture_output=True).stdout.split(b"\f")[:-1]


def require_latex(*files):
    if not shutil.which("pdflatex") or subprocess.run(["kpsewhich", *files], capture_output=True).returncode:
        pytest.skip(f"needs LaTeX with {', '.join(files)}")


def test_pgf_figures_compile_in_a_document_and_text_stays_text(store, tmp_path):
    require_latex("pgf.sty")
    assert plot(store, tmp_path / "figures" / "plot.pgf") == 0
    assert main(["figures", str(store.location), "--format", "pgf", "--out", str(tmp_path / "figures")]) == 0
    names = sorted(path.name for path in (tmp_path / "figures").iterdir())
    assert names == ["convergence.pgf", "heatmap-w1.pgf", "plot.pgf", "spectra.pgf"]
    start = r"\documentclass{article}\usepackage{pgf}\pdfpagewidth=20in\begin{document}"
    body = r"\newpage".join(rf"\input{{figures/{name}}}" for name in names)
    (tmp_path / "paper.tex").write_text(start + body + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, capture_output=True)
    assert [b"5%" in page and b"#&" in page for page in pages_of(tmp_path / "paper.pdf")] == [True] * 4


def test_text_stays_text_under_usetex(store, tmp_path):
    require_latex("type1cm.sty", "type1ec.sty")
    with matplotlib.rc_context({"text.usetex": True}):
        assert plot(store, tmp_path / "a.pdf") == 0
    (page,) = pages_of(tmp_path / "a.pdf")
    assert b"5%" in page and b"#&" in page
