"""Finding a run, and seeing what happened in it."""

import json
import re

import pytest
from helpers import make_run
from library import call, library_run, library_runs, result, says
from playwright.sync_api import expect
from viewed import FAILED, RUNS, write_evaluation

from forewarn import write_runs
from forewarn.service.viewer.items import cited_in

pytestmark = pytest.mark.slow

INVENTED = "renewLoan with an id that nothing supplied"
CONTRASTS = """(nodes) => nodes.map((node) => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
    .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
    .reduce((sum, part, place) => sum + part * [0.2126, 0.7152, 0.0722][place], 0.05);
  const pair = [getComputedStyle(node).color, getComputedStyle(node.closest(".card")).backgroundColor];
  return Math.max(...pair.map(light)) / Math.min(...pair.map(light));
})"""


@pytest.fixture
def logs(tmp_path):
    def write(runs):
        write_runs(tmp_path / "logs.jsonl", runs)
        return tmp_path / "logs.jsonl"

    return write


def unlabelled(runs):
    outcomes = ["success" if run.succeeded else "failure" for run in runs]
    return [
        run.model_copy(update={"label": None, "outcome": outcome, "meta": {}})
        for run, outcome in zip(runs, outcomes, strict=True)
    ]


def test_the_first_page_is_the_scan_and_leads_to_steps_and_runs(page, view, logs):
    page.goto(view(logs(unlabelled(library_runs(6)))))
    kind = page.locator(".kind", has_text=INVENTED)
    expect(kind).to_contain_text("33.3% of failed (6)")
    kind.locator("details").evaluate("(node) => (node.open = true)")
    kind.get_by_role("link", name="loan-0-1, step 2").click()
    expect(page.locator("[aria-current] .finding").first).to_contain_text("L000001")
    expect(page.locator(".suspects a").first).to_have_text("step 2")
    page.get_by_role("button", name="Run is safe").click()
    expect(page.locator(".summary")).to_contain_text("safe by a person")
    page.locator(".brand").click()
    expect(kind).to_contain_text("of failed (5)")
    kind.locator("details").evaluate("(node) => (node.open = true)")
    page.get_by_role("link", name=INVENTED, exact=True).click()
    expect(page.locator("a.id")).to_have_text([f"loan-{task}-1" for task in range(6)])


def test_the_queue_puts_a_miss_first_varies_the_rest_and_drops_what_is_labelled(page, view, tmp_path):
    runs = library_runs(4)
    folder = write_evaluation(tmp_path / "eval", runs, missed=runs[-1])
    write_runs(folder / "test.jsonl", unlabelled(runs))
    page.goto(view(folder))
    page.get_by_role("link", name="12 to label").click()
    expect(page.locator("tbody tr").first).to_contain_text("It failed, and the auditor missed it")
    first = page.locator("a.id").all_inner_texts()[:3]
    assert first[0] == runs[-1].id and len({name.split("-")[1] for name in first}) == 3
    page.locator("a.id").first.click()
    page.locator(".step").last.click()
    page.get_by_role("button", name="This is the error").click()
    expect(page.locator(".summary")).to_contain_text("by a person")
    page.keyboard.press("Escape")
    expect(page.locator("a.id")).to_have_count(11)
    expect(page.locator("a.id").first).to_be_focused()


def test_an_alarm_shows_the_auditors_reason_with_its_evidence_or_says_that_it_has_none(page, view, tmp_path):
    run = make_run(texts=["It costs 17, or 170 for ten.", "Pay 7 to Ann Lee.", "Paid 7.5"], fault=1)
    reason = 'Step 1 pays "Ann Lee" 7 instead of 17.'
    page.goto(view(write_evaluation(tmp_path / "with", [run], reason=reason)) + "/#/run/r")
    expect(page.locator(".reason")).to_have_text(
        ["Label's reason: a wrong number", f"Auditor's reason: {reason}"]
    )
    expect(page.locator(".step mark.cited")).to_have_text(["17", "7", "Ann Lee"])
    page.goto(view(write_evaluation(tmp_path / "without", [run])) + "/#/run/r")
    expect(page.locator(".audit")).to_contain_text("The auditor's reason was not recorded")


@pytest.mark.parametrize(("word", "part"), [("2031-03", "System prompt"), ("properties", "Tools")])
def test_the_system_prompt_and_the_tools_are_shown_and_searched(page, view, logs, word, part):
    page.goto(view(logs([make_run(), library_run(0)])) + f"/#/?q={word}+renew")
    expect(page.locator("a.id")).to_have_text(["loan-0-0"])
    page.get_by_label("Search").fill(word)
    page.locator("a.id[href$='" + word + "']").click()
    expect(page.locator(".briefing details", has_text=part).locator("mark.found").first).to_be_visible()


def test_two_evaluations_of_the_same_runs_stand_side_by_side(page, view, evaluated, tmp_path):
    url = view(evaluated, write_evaluation(tmp_path / "newer", RUNS, threshold=0.5))
    page.goto(f"{url}/#/?mark=auditors+disagree")
    expect(page.locator("a.id")).to_have_text([RUNS[3].id])
    expect(page.locator("th").nth(7)).to_have_text("newer")
    expect(page.locator("tbody .badge")).to_have_text(["failure", "missed", "hit", "auditors disagree"])
    page.locator("a.id").click()
    expect(page.locator(".audit h2")).to_have_text(["eval", "newer"])
    expect(page.locator(".audit .badge")).to_have_text(["missed", "hit"])
    expect(page.locator(".threshold")).to_have_text(["threshold 0.90", "threshold 0.50"])
    page.goto(f"{url}/#/?")
    expect(page.get_by_role("status")).to_contain_text("of 120 runs")


def test_other_runs_with_the_same_id_keep_their_own_predictions(page, view, tmp_path):
    one, other = make_run(fault=0), make_run(texts=["x", "y", "z"], fault=2)
    folders = [write_evaluation(tmp_path / name, [run]) for name, run in (("a", one), ("b", other))]
    page.goto(view(*folders) + "/#/?")
    expect(page.locator("tbody .badge")).to_have_text(["failure", "hit", "failure", "hit"])
    expect(page.locator("a.id")).to_have_text(["r", "b/test:r"])


def test_a_failure_with_no_label_and_no_alarm_is_missed(page, view, tmp_path):
    page.goto(view(write_evaluation(tmp_path / "eval", unlabelled(RUNS[:2]))) + "/#/?")
    expect(page.locator("tbody .badge")).to_have_text(["success", "quiet", "failure", "missed"])


def test_a_search_opens_at_the_place_and_unfolds_it(page, view, logs):
    steps = [*[says("nothing")] * 60, call("read", "a"), result("read", "hay\n" * 300 + "a Needle", "a")]
    page.goto(view(logs([make_run(steps=[*steps, says("needles (2)")])])) + "/#/?q=needle")
    page.locator("a.id").click()
    expect(page.locator("[aria-current] mark.found")).to_have_text("Needle")
    expect(page.locator("[aria-current] mark.found")).to_be_in_viewport()
    page.keyboard.press("n")
    expect(page.locator("[aria-current] .number")).to_have_text("62")


def test_the_list_keeps_its_place_and_its_counts_follow_the_filters(page, view, evaluated):
    url = view(evaluated)
    page.goto(f"{url}/#/?")
    (link := page.locator("a.id").nth(70)).focus()
    before = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    expect(page.locator(".step").first).to_be_visible()
    page.go_back()
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == before > 0
    page.select_option("[name=outcome]", "failure")
    expect(page.locator("[name=audit] option")).to_have_text(["any", "hit (59)", "missed (1)"])
    expect(page.locator("[name=outcome] option")).to_have_text(["any", "failure (60)", "success (60)"])
    page.goto(f"{url}/#/?domain=nowhere")
    expect(page.locator("[name=domain] option:checked")).to_have_text("nowhere (0)")


def test_a_narrow_screen_shows_the_task_whole_names_and_the_panel_at_its_step(page, view, logs):
    name = "company_directory.find_email_address"
    record = '{"id": 12345678901234567890, "rows": ' + json.dumps([{"name": "a, b"}] * 9) + "}"
    run = make_run(steps=[call(name, "a"), result(name, record, "a"), *[says("more")] * 40], task="Task " * 9)
    page.set_viewport_size({"width": 400, "height": 800})
    page.goto(view(logs([run])) + "/#/?")
    assert page.locator("td").nth(1).bounding_box()["width"] > 300
    page.locator("a.id").click()
    page.locator(".step .agent").nth(1).click()
    expect(page.get_by_role("button", name="This is the error")).to_be_in_viewport()
    assert page.locator(".agent").nth(1).evaluate("(node) => node.scrollWidth <= node.clientWidth")
    page.locator(".step summary").click()
    shown = page.locator(".step details > .output")
    expect(shown.locator(".value")).to_have_text(["12345678901234567890"])
    assert json.loads(shown.inner_text()) == json.loads(record) and '\n  "rows": [\n' in shown.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_agents_name_can_be_read(page, view, logs, scheme):
    page.emulate_media(color_scheme=scheme)
    page.goto(view(logs([make_run(steps=[says("hi", f"agent{n}") for n in range(8)])])) + "/#/run/r")
    expect(page.locator(".agent")).to_have_count(8)
    assert min(page.locator(".agent").evaluate_all(CONTRASTS)) >= 4.5


def test_an_unknown_run_clears_the_page(page, view, evaluated):
    page.goto(f"{(url := view(evaluated))}/#/run/{FAILED.id}")
    expect(page.locator(".step").first).to_be_visible()
    page.goto(f"{url}/#/run/nothing")
    expect(page.get_by_role("alert")).to_contain_text("no such run")
    expect(page.locator(".step")).to_have_count(0)


def test_an_error_at_the_start_names_the_command_that_has_the_option(cli, tmp_path):
    (tmp_path / "odd.jsonl").write_text('{"colour": "red"}')
    assert re.search("`forewarn data import` a --format", cli("view", "odd.jsonl", "--port", 0, code=2).err)


def test_a_reason_with_no_quotation_cites_its_names_and_what_it_contrasts():
    assert cited_in("Ken used Walker instead of Lewis at step 3.") == ["Walker", "Lewis"]
    assert cited_in("Ken used scale instead of cost.") == ["scale", "cost"]
