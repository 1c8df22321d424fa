import json
import re

import pytest

from report.stores import failed_rows, write_store
from spectral_workflows import open_store, report
from spectral_workflows.cli import main
from spectral_workflows.store import open_writer


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return str(write_store(tmp_path_factory.mktemp("report") / "sweep.zarr"))


def tables(page):
    return [json.loads(text) for text in re.findall(r'<script type="application/json">(.*?)</script>', page)]


def test_filters_choose_rows_and_figures(store, tmp_path):
    out = tmp_path / "new folder" / "page.html"
    assert main(["report", store, "activation=relu", "--out", str(out), "n=200", "kernel=ck"]) == 0
    page = out.read_text(encoding="utf-8")
    means, spectra = tables(page)
    assert [row[:5] for row in spectra] == [
        ["0", "ck", "2", "0.0025", "0.005"],
        ["1", "ck", "2", "0.005", "0.01"],
        ["2", "ck", "2", "0.0075", "0.015"],
    ]
    assert len(means) == 1
    assert "data:image/png;base64," in page
    assert "<i>" not in page


def test_a_table_past_its_limit_keeps_the_largest_errors_and_says_so(store, monkeypatch):
    monkeypatch.setattr(report.tables, "MAX_ROWS", 3)
    monkeypatch.setattr(report, "build_figures", lambda *_: ())
    page = report.render_report(open_store(store))
    assert "the 3 with the largest w1 of 54 rows" in page
    assert [row[6] for row in tables(page)[1]] == ["0.06"] * 3


@pytest.mark.parametrize("failures", [0, 1])
def test_a_store_with_no_result_still_has_a_report(failures, tmp_path):
    with open_writer(tmp_path / "s.zarr", {}) as writer:
        if failures:
            writer.commit(failed_rows())
    page = report.render_report(open_store(tmp_path / "s.zarr"))
    assert "No cell has finished" in page
    assert len(tables(page)) == failures


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["n=7"], "no rows that match n=7"),
        (["activaton=relu"], "did you mean activation"),
        (["--out", "data.csv"], "is not an HTML file"),
        (["--out", "."], "is not an HTML file"),
        (["status=failed", "--out", "data.csv/page.html"], "can't write the report"),
    ],
)
def test_mistakes_get_one_line_and_overwrite_nothing(arguments, message, store, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text("1,2")
    assert main(["report", store, *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.read_text() for path in tmp_path.iterdir()] == ["1,2"]
