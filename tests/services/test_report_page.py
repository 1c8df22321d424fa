"""The report in a real browser."""

import math

import pytest
from playwright.sync_api import expect, sync_playwright

from report.stores import AWKWARD, SIZES, write_store
from services.daemons import program
from spectral_workflows.cli import main

pytestmark = pytest.mark.service

# The page needs no network, and the browser gets none.
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]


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
    expect(page.locator("#provenance pre")).to_contain_text("numpy")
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
    # The store holds w1 = (seed + 1) / n for seeds 0, 1, 2, and the page prints three digits.
    assert list(map(float, column(table, "w1"))) == pytest.approx([2 / n for n in SIZES], rel=5e-3)
    assert list(map(float, column(table, "w1_sem"))) == pytest.approx([1 / n / math.sqrt(3) for n in SIZES], rel=5e-3)
