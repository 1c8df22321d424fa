"""The report in a real browser."""

from collections import Counter
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import spectral_workflows.report
from report.stores import AWKWARD, SIZES, write_store
from report.varied import varied_filters, write_varied_store
from services.daemons import program
from spectral_workflows import UsageError, open_store
from spectral_workflows.cli import main

pytestmark = pytest.mark.service

# The page needs no network, and the browser gets none.
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
# The numbers of the rows that each filter keeps, or null where it is refused: in the top box, and under its heading.
TYPE_EACH = """(filters) => {
  const table = document.getElementById("spectra");
  function typed(box, text) {
    box.value = text;
    box.dispatchEvent(new Event("input", { bubbles: true }));
    const rows = [...table.querySelectorAll("[data-name=spectrum]")].map((cell) => Number(cell.textContent));
    box.value = "";
    return box.ariaInvalid === "true" ? null : rows.sort((a, b) => a - b);
  }
  const [top, headings] = [{}, {}];
  for (const text of filters) {
    top[text] = typed(table.querySelector(".search"), `'${text}'`);
    const [, name, rest] = text.match(/([\\w.]+)(.*)/);
    const box = table.querySelector(`[data-column="${name}"]`);
    if (box) headings[text] = typed(box, rest.replace(/^=(?=[^=<>!~])/, ""));
  }
  return [top, headings];
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
        yield browser


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    assert main(["report", str(write_store(folder / "<i>.zarr")), "--out", str(folder / "report.html")]) == 0
    return folder / "report.html"


@pytest.fixture
def page(browser, report):
    """The open report, which must log no error and fetch nothing."""
    problems = []
    with browser.new_page() as page:
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(("data:", report.as_uri())) or problems.append(request)
        )
        page.goto(report.as_uri())
        yield page
    assert problems == []


def column(table, name):
    position = table.locator("th button").all_text_contents().index(name) + 1
    return table.locator(f"td:nth-child({position})").all_text_contents()


def test_it_shows_settings_figures_failures_and_provenance(page):
    expect(page.locator("#summary")).to_contain_text("27 cells done, with 54 spectra; 1 failed")
    expect(page.locator("#settings")).to_contain_text("50 200 1000")
    assert column(page.locator("#failures"), "n") == ["1000"]
    expect(page.locator(".run > .quiet")).to_contain_text("numpy")
    expect(page.locator(".command")).to_have_text(f"kernel-spectra run 'grid.input={AWKWARD}'")
    widths = page.locator("figure img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert len(widths) >= 2
    assert min(widths) > 500


def test_users_text_stays_text(page):
    assert column(page.locator("#failures"), "error") == [AWKWARD]
    expect(page.locator("h1")).to_have_text("<i>.zarr")
    expect(page.locator("#settings")).to_contain_text(AWKWARD)
    assert page.locator("i").count() == 0


def test_numbers_sort_as_numbers_across_pages_with_blanks_last(page):
    table = page.locator("#spectra")
    for descending in (False, True):
        table.get_by_role("button", name="w1", exact=True).click()
        shown = column(table, "w1")
        while table.get_by_text("Next").is_enabled():
            table.get_by_text("Next").click()
            shown += column(table, "w1")
        numbers = [float(text) for text in shown[:-1]]
        assert (len(shown), shown[-1]) == (54, "")
        assert numbers == sorted(numbers, reverse=descending)


def test_filters_combine(page):
    table = page.locator("#spectra")
    table.get_by_label("Filter activation").fill("relu")
    assert set(column(table, "activation")) == {"relu"}
    table.get_by_label("Filter n", exact=True).fill(">=200")
    assert set(column(table, "n")) == {"200", "1000"}
    table.get_by_label("Filter seed").fill("0,2")
    table.get_by_label("Search all columns").fill("NTK")
    expect(table.get_by_role("status")).to_have_text("1 to 4 of 4 (54 in all)")
    table.get_by_label("Filter seed").fill("two")
    expect(table.get_by_label("Filter seed")).to_have_attribute("aria-invalid", "true")
    table.get_by_label("Filter seed").fill("")
    table.get_by_label("Filter activation").fill("!=relu")
    assert set(column(table, "activation")) == {"leaky_relu", "tanh"}


def test_means_over_seeds(page):
    table = page.locator("#means")
    table.get_by_label("Filter activation").fill("relu")
    table.get_by_label("Filter kernel").fill("ck")
    # The store holds w1 = (seed + 1) / n for seeds 0, 1, 2, so the mean is 2 / n and its error 1 / (n √3).
    assert SIZES == (50, 200, 1000)
    assert column(table, "w1") == ["0.040 ± 0.012", "0.0100 ± 0.0029", "0.0020 ± 0.0006"]


def test_a_number_alone_is_a_whole_value(page):
    table = page.locator("#spectra")
    table.get_by_label("Search all columns").fill("20")
    assert column(table, "spectrum") == ["20"]


def test_a_filter_that_fails_says_why(page):
    table = page.locator("#means")
    for text, reason in {
        "n=last": "n is a number, and 'last' is not",
        "activation=sigmoid": "values of activation: leaky_relu | relu | tanh",
        "seed=0": "this table has no column seed",
        ">3": "can't read the filter >3",
    }.items():
        table.get_by_label("Search all columns").fill(text)
        expect(table.get_by_role("alert")).to_contain_text(reason)
        expect(table.get_by_role("status")).to_contain_text("No rows")


def test_the_boxes_apply_after_back(page):
    box = page.locator("#spectra").get_by_label("Filter activation")
    box.press_sequentially("relu")
    page.goto(f"{page.url}?elsewhere")
    page.go_back()
    expect(box).to_have_value("relu")
    expect(page.locator("#spectra").get_by_role("status")).to_have_text("1 to 18 of 18 (54 in all)")


def test_a_figure_can_be_enlarged_and_saved_by_name(page):
    figure = page.locator("figure").first
    with page.expect_download() as download:
        figure.get_by_text("Save").click()
    assert download.value.suggested_filename == f"_i_-{figure.locator('img').get_attribute('alt')}.png"
    assert Path(download.value.path()).read_bytes().startswith(b"\x89PNG")
    figure.locator("img").click()
    assert page.locator("dialog img").bounding_box()["width"] > 1.3 * figure.locator("img").bounding_box()["width"]
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()


def test_on_a_phone_a_rows_settings_and_errors_are_in_view_together(page):
    page.set_viewport_size({"width": 360, "height": 640})
    line = page.locator("#spectra tbody tr").first
    expect(page.locator("#spectra")).to_have_class("data stacked")
    line.evaluate("line => line.scrollIntoView({block: 'center'})")
    for name in ("activation", "n", "kernel", "ks", "w1"):
        expect(line.locator(f"[data-name={name}]")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_filters_keep_the_rows_that_query_does(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(spectral_workflows.report, "build_figures", lambda *_, **__: ())
    store = open_store(write_varied_store(tmp_path / "varied.zarr"))

    def by_query(text):
        try:
            return store.row_numbers([text, "status=ok"]).tolist()
        except UsageError:
            return None

    expected = {text: by_query(text) for text in varied_filters()}
    outcomes = Counter(
        "error" if rows is None else "some" if 0 < len(rows) < 24 else "all or none" for rows in expected.values()
    )
    assert min(outcomes.values()) > 300
    with browser.new_page() as page:
        page.set_content(spectral_workflows.report.render_report(store))
        in_the_top_box, under_a_heading = page.evaluate(TYPE_EACH, list(expected))
    assert in_the_top_box == expected
    assert len(under_a_heading) > len(expected) / 2
    assert under_a_heading == {text: expected[text] for text in under_a_heading}
