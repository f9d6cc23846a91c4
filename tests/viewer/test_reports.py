"""The pages that `learn` and `scan` write, on a phone and on paper."""

import json
from datetime import date

import pytest
from helpers import make_run
from library import library_runs
from playwright.sync_api import expect

from forewarn import write_runs
from forewarn.auditor.folder import Settings
from forewarn.evaluation.predictions import prediction_for
from forewarn.evaluation.report import write_report
from forewarn.pipelines.learn import learn
from forewarn.pipelines.scan import scan
from forewarn.scanning import Scanner

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::forewarn.auditor.CalibrationWarning")]

# A4 at 96 pixels to the inch, less a centimetre on each side.
PAPER = 718
OVERFLOWING = """() => [...document.querySelectorAll("body *")].filter((own) => own.checkVisibility()
    && own.getBoundingClientRect().right > innerWidth + 1).map((own) => own.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    runs = [run.model_copy(update={"domain": "circulation_desk_" * 4}) for run in library_runs()]
    write_runs(folder / "logs.jsonl", runs)
    learn(runs, folder / "learned")
    scan([str(folder / "logs.jsonl")], folder / "scan", Scanner())
    return folder


@pytest.fixture
def opened(page, folder):
    def opened(name, width, media="screen"):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        page.set_content((folder / name / "report.html").read_text())
        return page

    return opened


def test_learns_page_opens_with_counts_then_rates_then_explained_metrics(opened, folder):
    page, scores = opened("learned", 1200), json.loads((folder / "learned/metrics.json").read_text())
    counts = (
        "It raises an alarm in {caught} of 18 failed runs, {in_time} of them in time. It would stop {stopped}"
    )
    expect(page.locator("h1 + p")).to_contain_text(counts.format(**scores["plain"]))
    expect(page.locator("#rates tbody th")).to_have_text(["1%", "2%", "5% (set)", "10%"])
    expect(page.locator("#rates tbody tr").nth(2).locator("td").first).to_have_text(
        "{caught} of 18".format(**scores["plain"])
    )
    expect(page.locator("#rates tbody tr").first).to_contain_text("needs good runs of 99 tasks")
    assert page.locator("figure img").evaluate("(image) => image.naturalWidth") > 0
    columns = page.locator("table:not(#rates)").first.locator("th").all_inner_texts()
    assert set(columns) - set(page.locator("dt").all_inner_texts()) == {"", "Runs", "Auditor"}


@pytest.mark.parametrize("name", ["learned", "scan"])
@pytest.mark.parametrize(("width", "media"), [(400, "screen"), (900, "screen"), (PAPER, "print")])
def test_nothing_is_cut_off(opened, name, width, media):
    assert opened(name, width, media).evaluate(OVERFLOWING) == []


def test_an_examples_text_has_the_width_of_a_phone(opened):
    assert opened("learned", 400).locator("details[open] .step .text").first.bounding_box()["width"] > 320


def test_learns_page_never_prints_a_risk_like_its_threshold(opened, folder):
    run, risks, settings = (
        make_run(texts="abc", fault=2),
        [0.2, 0.999931, 0.999999],
        Settings(threshold=0.999933),
    )
    scores = json.loads((folder / "learned/metrics.json").read_text()) | {"threshold": settings.threshold}
    predictions = [prediction_for(run, 2, 2, risks=risks)]
    write_report(folder / "high/report.html", scores, [run], predictions, {}, settings)
    page = opened("high", 1200)
    expect(page.locator(".step header")).to_contain_text(["risk 0.200000", "risk 0.999931", "risk 0.999999"])
    for line in ("A risk above 0.9999 is an alarm.", "The threshold is 0.999933."):
        expect(page.locator("body")).to_contain_text(line)


def test_a_scan_prints_its_source_its_date_and_every_example(opened):
    page = opened("scan", PAPER)
    links = page.locator("details a")
    assert 0 < len([link for link in links.all() if link.is_visible()]) < links.count()
    page.emulate_media(media="print")
    assert all(links.evaluate_all("(links) => links.map((link) => link.checkVisibility())"))
    expect(page.locator("#origin")).to_have_text(f"From logs.jsonl, scanned on {date.today()}.")


def test_an_open_example_prints_once_and_alone(opened):
    page = opened("scan", PAPER)
    page.locator("details[open] a").first.click()
    page.emulate_media(media="print")
    expect(page.locator(".run:visible")).to_have_count(1)
    expect(page.locator("main")).to_be_hidden()
    assert page.pdf().count(b"/Type /Page\n") == 1
