"""Labels and replays."""

import runpy

import pytest
from helpers import ROOT, make_run
from library import library_runs
from playwright.sync_api import expect
from viewed import FAILED, RUNS, write_evaluation

from forewarn import Label, read_runs, write_runs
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
    expect(page.locator(".branches")).to_contain_text("the edit could not be made")
    expect(page.locator("td.added")).to_contain_text("other words")
    expect(page.locator("td.removed")).to_have_count(0)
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


def test_a_reason_stays_with_the_label_that_it_was_written_for(page, view, evaluated, tmp_path):
    def save(button, shown):
        press(page, button)
        expect(page.locator(".summary .findings").first).to_contain_text(shown)
        return [run.label.reason for run in read_runs(tmp_path / "out/corrected.jsonl")]

    page.goto(f"{view(evaluated)}/#/run/{RUNS[0].id}/2")
    (reason := page.get_by_label("Reason")).fill("the wrong price")
    assert save("This is the error", "step 2 by a person") == ["the wrong price"]
    assert save("Run is safe", "safe by a person") == [""]
    reason.fill("it is fine")
    assert save("Run is safe", "it is fine") == ["it is fine"]
    assert save("This is the error", "step 2 by a person") == [""]
    reason.fill("a slip")
    save("This is the error", "a slip")
    press(page, "Undo")
    expect(page.locator(".summary")).to_contain_text("safe by script")
    expect(reason).to_have_value("")


def test_an_edit_that_breaks_a_successful_run_says_so(page, view, evaluated):
    sound, failed = next(
        pair
        for pair in zip(RUNS[::2], RUNS[1::2], strict=True)
        if not pair[1].steps[pair[1].fault_step].tool_calls
    )
    page.goto(f"{view(evaluated)}/#/run/{sound.id}/{failed.fault_step}")
    page.get_by_label("Message", exact=True).fill(failed.steps[failed.fault_step].content)
    press(page, "Replay from here")
    expect(page.locator(".experiment > summary")).to_contain_text("the edit breaks a run that succeeded")
    expect(page.locator(".experiment > summary > .badge")).to_have_text("inconclusive")


def test_an_instruction_that_only_asks_again_is_not_validated_and_repeats_are_counted(page, view, evaluated):
    page.goto(f"{view(evaluated)}/#/run/{FAILED.id}/{FAILED.fault_step}")
    page.get_by_label("Kind of edit").select_option("instruction")
    page.get_by_label("Instruction").fill("banana")
    # Each replay has a seed of its own, and a scripted agent repeats its fault three times in ten.
    for count in range(1, 9):
        press(page, "Replay from here")
        expect(page.locator(".experiment")).to_have_count(count, timeout=60_000)
    expect(page.locator(".experiment > summary > .badge:first-of-type")).to_have_text(["inconclusive"] * 8)
    expect(page.locator(".branches")).to_contain_text("not shown to beat just asking again")
    expect(page.locator(".branches")).to_contain_text("repeated its message in 2 of 3 replays")
    expect(page.locator(".picker", has_text="Asked again")).not_to_have_count(0)


def test_next_to_label_takes_each_task_in_turn_and_can_skip(page, view, tmp_path):
    names = ["a0", "a1", "a2", "b0", "c0"]
    # One task's runs open with different words, and the auditor missed them all.
    runs = [make_run(name, task=name, group=name[0], fault=1) for name in names]
    folder = write_evaluation(tmp_path / "eval", [*runs[3:]])
    bare = [run.model_copy(update={"label": None, "outcome": "failure"}) for run in runs]
    write_evaluation(missed := tmp_path / "missed", bare[:3])
    write_runs(folder / "test.jsonl", bare[3:])
    page.goto(view(missed, folder) + "/#/?queue=true")
    page.get_by_role("link", name="a0").click()
    expect(page.locator("#crumbs span")).to_have_text("a0")
    page.locator(".step").last.click()
    press(page, "This is the error")
    expect(page.locator(".summary")).to_contain_text("by a person")
    page.keyboard.press("Escape")
    expect(page.locator("a.id")).to_have_text(["b0", "c0", "a1", "a2"])
    page.get_by_role("link", name="b0").click()
    for name in ("c0", "a1", "a2"):
        press(page, "Next to label")
        expect(page.locator("#crumbs span")).to_have_text(name)
    page.keyboard.press("t")
    expect(page.get_by_role("alert")).to_contain_text("4 that you passed are still in the queue")


def test_a_failure_that_a_rule_or_a_model_labelled_is_still_to_label(page, view, tmp_path):
    others = [
        make_run(name, label=Label(step=1, labelled_by=by))
        for name, by in (("guessed", "Qwen, model-labelled"), ("known", "the support team"))
    ]
    runs = library_runs(1)
    page.goto(view(write_evaluation(tmp_path / "eval", [*runs, *others], runs[2])) + "/#/?queue=true")
    expect(page.locator("tbody tr").first).to_contain_text("the auditor missed it")
    shown = page.locator("a.id").all_inner_texts()
    assert shown[0] == runs[2].id and set(shown) == {"guessed", *(run.id for run in runs[1:])}


@pytest.mark.parametrize("order", [1, -1])
def test_a_run_in_several_files_is_one_run_whose_correction_the_queue_remembers(page, view, tmp_path, order):
    runs = [make_run(name, task=name[0], fault=None, outcome="failure") for name in ("a0", "a1", "b0")]
    label = Label(step=1, labelled_by="a person, in the viewer")
    write_runs(tmp_path / "logs.jsonl", runs)
    write_runs(tmp_path / "corrected.jsonl", [runs[0].model_copy(update={"label": label})])
    write_runs(tmp_path / "test.jsonl", [runs[2].model_copy(update={"group": "found-1", "split": "test"})])
    url = view(*[tmp_path / f"{name}.jsonl" for name in ("logs", "corrected", "test")][::order])
    page.goto(f"{url}/#/?")
    expect(page.locator("a.id")).to_have_count(3)
    expect(page.locator("tr[data-key=a0]")).to_contain_text("step 1")
    page.get_by_label("To label").check()
    expect(page.locator("a.id")).to_have_text(["b0", "a1"])
