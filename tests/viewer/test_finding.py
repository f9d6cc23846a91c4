"""Getting to the right step, kind or word, and back."""

import pytest
from helpers import make_run
from library import call, library_run, result, says
from playwright.sync_api import expect
from viewed import write_evaluation

from forewarn import write_runs
from forewarn.base.files.storage import write_models
from forewarn.evaluation.predictions import prediction_for

pytestmark = pytest.mark.slow

SETTLED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done, 150)))"
HEADER = 46


def top_of_the_step(page):
    page.evaluate(SETTLED)
    return page.locator(".step[aria-current]").bounding_box()["y"]


def wordy_run():
    """Every step is tall, and every other one has findings."""
    steps = [
        step
        for n in range(40)
        for step in (says(f"Note {n}\n" + "line\n" * 9), call("renewLoan", loan_id=f"L{n}9999"))
    ]
    return make_run(steps=steps, fault=60)


@pytest.mark.parametrize("width", [1280, 400])
def test_a_linked_step_opens_in_view_and_stays_there_when_findings_come(page, view, tmp_path, width):
    held, url = [], view(write_evaluation(tmp_path / "eval", [wordy_run()]))
    page.set_viewport_size({"width": width, "height": 500})
    page.route("**/api/findings*", lambda route: held.append(route))
    page.goto(f"{url}/#/run/r/60")
    expect(page.locator(".step[aria-current]")).to_be_attached()
    assert HEADER <= (top := top_of_the_step(page)) < 300
    held[0].continue_()
    expect(page.locator(".finding").first).to_be_attached()
    assert top_of_the_step(page) == pytest.approx(top, abs=2)


def test_late_findings_leave_a_reader_who_has_moved_on_where_they_are(page, view, tmp_path):
    held = []
    page.route("**/api/findings*", lambda route: held.append(route))
    page.goto(view(write_evaluation(tmp_path / "eval", [wordy_run()])) + "/#/run/r/60")
    (row := page.locator(".step").nth(30)).evaluate("(node) => node.scrollIntoView()")
    top = row.bounding_box()["y"]
    held[0].continue_()
    expect(page.locator(".finding").first).to_be_attached()
    page.evaluate(SETTLED)
    assert row.bounding_box()["y"] == pytest.approx(top, abs=2)


def test_the_alarms_link_works_when_its_step_is_already_selected(page, view, tmp_path):
    page.goto(view(write_evaluation(tmp_path / "eval", [wordy_run()])) + "/#/run/r/60")
    page.locator(".audit .about").get_by_role("link", name="step 60").click()
    assert HEADER <= top_of_the_step(page) < 500


def test_a_printed_run_keeps_its_chart_and_nothing_covers_its_steps(page, view, tmp_path):
    page.goto(view(write_evaluation(tmp_path / "eval", [wordy_run()])) + "/#/run/r/60")
    expect(page.locator("aside")).to_be_visible()
    page.emulate_media(media="print")
    expect(page.locator("aside")).to_be_hidden()
    expect(page.locator("header")).not_to_be_in_viewport()
    expect(page.locator(".bar.over i")).to_have_css("print-color-adjust", "exact")


def test_the_first_page_merges_sorts_shows_every_kind_and_keeps_its_place(page, view, tmp_path):
    def repeating(number, tool, outcome):
        steps = [call(tool, "a"), result(tool, "Fine.", "a")] * 3
        return make_run(f"run{number}", steps=steps, fault=None, outcome=outcome, task=f"Look at {number}")

    looping = [repeating(n, f"list{chr(65 + n % 26)}{'s' * (n // 26)}", "success") for n in range(30)]
    invented = [library_run(n, "invents").model_copy(update={"outcome": "failure"}) for n in range(6)]
    write_runs(tmp_path / "logs.jsonl", [*looping, *invented])
    page.set_viewport_size({"width": 400, "height": 500})
    page.goto(view(tmp_path / "logs.jsonl"))
    titles = page.locator(".kind > div > a")
    twins = "renewLoan on a record that was never read, and renewLoan with an id that nothing supplied"
    expect(titles).to_have_text([twins, "listA or 29 others repeated word for word"])
    page.get_by_role("link", name="Commonest").click()
    expect(titles.last).to_have_text(twins)
    page.locator(".kind summary").last.click()
    (link := page.locator(".kind").last.locator("p a").last).scroll_into_view_if_needed()
    before = page.evaluate("scrollY")
    for leave in (page.go_back, lambda: page.keyboard.press("Escape")):
        link.click()
        expect(page.locator(".step[aria-current]")).to_be_visible()
        leave()
        expect(link).to_be_focused()
        assert page.evaluate("scrollY") == before > 0
    expect(page.locator(".kind").first.locator(".parts a")).to_have_count(30)
    titles.first.click()
    expect(page.locator("a.id")).to_have_count(30)


def audited(folder, run, risks, threshold):
    write_evaluation(folder, [run], threshold=threshold)
    step = next((step for step, risk in enumerate(risks) if risk > threshold), None)
    write_models(folder / "predictions.jsonl", [prediction_for(run, step, step, risks=risks)])
    return folder


@pytest.mark.parametrize(
    ("risks", "threshold", "printed"),
    [
        ([0.885, 0.5, 0.8871], 0.887, ["0.8850", "0.50", "0.8871", "threshold 0.8870"]),
        ([0.0001, 0.0005, 0.2], 0.0003, ["0.00010", "0.00050", "0.20", "threshold 0.00030"]),
        ([0.989, 0.0001, 0.99001], 0.990001, ["0.989", "<0.001", "0.99001", "threshold 0.990001"]),
    ],
)
def test_a_risk_never_prints_like_a_threshold_that_differs(page, view, tmp_path, risks, threshold, printed):
    page.goto(view(audited(tmp_path / "eval", make_run(texts="abc"), risks, threshold)) + "/#/run/r")
    expect(page.locator(".risk")).to_have_text(printed[:-1])
    expect(page.locator(".threshold")).to_have_text(printed[-1])


def test_two_auditors_risks_are_named_and_their_disagreements_are_a_click_away(page, view, tmp_path):
    run = make_run(texts="abcd")
    old = audited(tmp_path / "replaced/1", run, [0.1, 0.6, 0.1, 0.6], 0.5)
    page.goto(view(old, audited(tmp_path / "runs/new", run, [0.1, 0.6, 0.9, 0.9], 0.8)))
    page.get_by_role("link", name="1 where auditors disagree").click()
    page.locator("a.id").click()
    expect(page.locator(".step").first.locator(".risk .name")).to_have_text(["replaced/1", "runs/new"])
    expect(page.locator(".dispute")).to_have_text("The auditors disagree at step 1, step 2.")
    for step in "121":
        page.keyboard.press("d")
        expect(page.locator("[aria-current] .number")).to_have_text(step)
    expect(page.locator(".step", has_text="auditors disagree")).to_have_count(2)


@pytest.mark.parametrize(
    ("task", "steps", "place"),
    [
        ("I want a refund.", [says("Hello")], ".task"),
        ("Hello", [says("No refund.", "system"), says("A refund?")], "[aria-current]:nth-child(2)"),
    ],
)
def test_a_search_opens_in_the_conversation_before_the_system_prompt(
    page, view, tmp_path, task, steps, place
):
    system = "A rule.\n" * 200 + "Give no refund."
    write_runs(
        tmp_path / "logs.jsonl", [make_run(steps=steps, fault=None, task=task, meta={"system": system})]
    )
    page.goto(view(tmp_path / "logs.jsonl") + "/#/?q=refund")
    page.locator("a.id").click()
    expect(page.locator(f"{place} mark.found")).to_be_in_viewport()
    expect(page.locator(".briefing details[open]")).to_have_count(0)


def test_a_phrase_is_found_whole_across_a_line_break_but_not_across_steps(page, view, tmp_path):
    apart = make_run("apart", ["A card is a gift", "card"])
    write_runs(tmp_path / "logs.jsonl", [apart, make_run("whole", ["a card, a gift", "Use my Gift\n card."])])
    page.goto(view(tmp_path / "logs.jsonl") + "/#/?")
    page.get_by_label("Search").fill('"gift card" use')
    expect(page.locator("a.id")).to_have_text(["whole"])
    page.get_by_label("Search").fill('"gift card"')
    page.locator("a.id[href$='/1?q=gift+card']").click()
    expect(page.locator("mark.found")).to_have_text(["Gift card"])
