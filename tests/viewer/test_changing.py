"""Labels and replays."""

import runpy

import pytest
from helpers import ROOT
from playwright.sync_api import expect
from viewed import FAILED, RUNS

from forewarn import read_runs
from forewarn.runs.summary import agents_steps

pytestmark = pytest.mark.slow


@pytest.fixture
def shop(view, tmp_path, monkeypatch):
    """A real LangGraph team, whose planner says "Pay 7" at step 2, and whose buyer then pays that."""
    monkeypatch.setenv("CALL_LOG", str(tmp_path / "calls"))
    team = runpy.run_path(str(ROOT / "tests/debugger/framework_teams.py"))["langgraph"]()
    team.record("Buy a lamp", tmp_path / "saved", answer="5", run_id="lamp")
    return view(tmp_path / "saved", team=team)


def press(page, name):
    page.get_by_role("button", name=name).click()


def test_the_list_follows_a_correction_and_confirming_keeps_the_fault(page, view, evaluated, tmp_path):
    url, saved = view(evaluated), tmp_path / "out/corrected.jsonl"
    page.goto(f"{url}/#/run/{FAILED.id}/{FAILED.fault_step}")
    press(page, "This is the error")
    expect(page.locator(".summary")).to_contain_text("by a person")
    (label,) = (run.label for run in read_runs(saved))
    assert label.fault and (label.fault, label.origin) == (FAILED.label.fault, FAILED.label.origin)
    page.get_by_label("Reason").fill("the checker was wrong")
    press(page, "Run is safe")
    expect(page.locator(".summary .badge").first).to_have_text("success")
    assert [(run.outcome, run.label.reason) for run in read_runs(saved)] == [
        ("success", "the checker was wrong")
    ]
    page.goto(f"{url}/#/run/{RUNS[0].id}/0")
    press(page, "This is the error")
    expect(page.locator(".summary")).to_contain_text("step 0 by a person")
    for outcome, run in (("success", FAILED), ("failure", RUNS[0])):
        page.goto(f"{url}/#/?outcome={outcome}&mark=corrected")
        expect(page.locator("a.id")).to_have_text([run.id])
        expect(page.locator("tbody .badge").first).to_have_text(outcome)


def test_a_repair_after_the_fault_is_no_label(page, shop, tmp_path):
    page.goto(f"{shop}/#/run/lamp/3")
    page.get_by_label("Arguments of pay").fill('{"amount": "5"}')
    press(page, "Replay from here")
    expect(page.locator(".branches")).to_contain_text("the fault is no later than step 3", timeout=60_000)
    assert not (tmp_path / "out/labelled.jsonl").read_text()


def test_a_replays_label_shows_its_conflict_and_can_be_taken_back(page, shop, tmp_path):
    page.goto(f"{shop}/#/run/lamp/2")
    page.get_by_label("Message", exact=True).fill("Pay 5")
    press(page, "Replay from here")
    expect(page.locator("aside")).to_contain_text("That file is training data", timeout=60_000)
    assert read_runs(tmp_path / "out/labelled.jsonl")[0].fault_step == 2
    page.locator(".step").first.click()
    press(page, "This is the error")
    expect(page.locator(".summary")).to_contain_text(
        "Your correction says step 0, but a replay labelled step 2."
    )
    press(page, "Take it back")
    expect(page.locator(".summary")).not_to_contain_text("conflict")
    assert not (tmp_path / "out/labelled.jsonl").read_text()
    page.reload()
    expect(page.locator(".branches")).to_contain_text("The label at step 2 was taken back")


def test_an_edit_outlives_a_label_a_stopped_replay_and_leaving(page, view, evaluated):
    step = next(index for index in agents_steps(FAILED) if FAILED.steps[index].content)
    page.goto(address := f"{view(evaluated)}/#/run/{FAILED.id}/{step}")
    (edit := page.get_by_label("Message", exact=True)).fill("other words")
    press(page, "This is the error")
    expect(page.locator(".summary")).to_contain_text("by a person")
    press(page, "Replay from here")
    expect(page.locator(".branches")).to_contain_text("every replay stopped")
    page.keyboard.press("Escape")
    expect(page.locator("tbody tr")).to_have_count(100)
    page.goto(address)
    expect(edit).to_have_value("other words")
    page.get_by_label("Kind of edit").select_option("instruction")
    press(page, "Replay from here")
    expect(page.locator("aside .error")).to_contain_text("Write an instruction")


def test_a_replay_that_ends_after_leaving_keeps_the_address(page, view, evaluated):
    held = []
    page.route("**/api/replay", lambda route: held.append(route))
    page.goto(f"{(url := view(evaluated))}/#/run/{FAILED.id}/0")
    press(page, "Replay from here")
    page.goto(elsewhere := f"{url}/#/run/{RUNS[2].id}/1")
    expect(page.locator("#crumbs")).to_contain_text(RUNS[2].id)
    page.evaluate("document.addEventListener('run-changed', () => (document.body.dataset.ended = 'yes'))")
    held[0].continue_()
    expect(page.locator("body")).to_have_attribute("data-ended", "yes", timeout=60_000)
    assert page.url == elsewhere and not page.locator(".branches").count()
