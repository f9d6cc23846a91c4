import shutil
import subprocess
import sys

import httpx
import pytest
from helpers import KeywordAuditor, make_run
from playwright.sync_api import expect
from routers import Parts, RuleJudge, make_scene, router_config, says
from servers import ScriptedServer, chat_reply
from viewed import FAILED, RUNS

from forewarn import InputError, Label, Step, read_runs, write_runs
from forewarn.adapters import Monitor
from forewarn.rectifier import Gate
from forewarn.router import Router
from forewarn.router.panel import Panel
from forewarn.service.viewer.library import Library

pytestmark = pytest.mark.slow


def test_search_filters_paging_and_the_keyboard(page, view, evaluated):
    page.goto(view(evaluated) + "/#/?")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(100)
    page.keyboard.press("n")
    expect(rows).to_have_count(20)
    page.select_option("[name=audit]", "missed")
    expect(page.locator("a.id")).to_have_text([RUNS[3].id])
    page.reload()
    expect(rows).to_have_count(1)
    page.select_option("[name=audit]", "")
    page.locator("th").first.click()
    page.keyboard.press("/")
    page.keyboard.type(FAILED.id.upper())
    expect(page.locator("a.id")).to_have_text([FAILED.id])
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator(".step")).to_have_count(len(FAILED.steps))
    expect(page.locator(".threshold")).to_have_text("threshold 0.90")
    page.keyboard.press("a")
    expect(page.locator("[aria-current] .badge")).to_have_text(["alarm", "decisive error"])
    page.keyboard.press("End")
    page.keyboard.press("k")
    assert page.url.endswith(f"/{FAILED.id}/{len(FAILED.steps) - 2}")
    page.reload()
    expect(page.locator("[aria-current] .number")).to_have_text(str(len(FAILED.steps) - 2))
    page.keyboard.press("Escape")
    expect(rows).to_have_count(100)


def test_a_corrected_label_is_saved_apart_and_comes_back(page, view, evaluated, tmp_path):
    source = (evaluated / "test.jsonl").read_bytes()
    page.goto(f"{view(evaluated)}/#/run/{RUNS[0].id}/2")
    expect(page.locator("aside h2")).to_contain_text("Step 2")
    page.keyboard.press("l")
    page.keyboard.type("just a slip")
    page.keyboard.press("Enter")
    expect(page.locator(".findings")).to_contain_text("step 2 by a person")
    (saved,) = read_runs(tmp_path / "out/corrected.jsonl")
    assert (saved.steps, saved.fault_step, saved.label.reason) == (RUNS[0].steps, 2, "just a slip")
    page.goto(f"{view(evaluated)}/#/run/{RUNS[0].id}")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".findings")).to_contain_text("safe by script")
    assert (evaluated / "test.jsonl").read_bytes() == source and not (
        tmp_path / "out/corrected.jsonl"
    ).read_text()


def test_an_edit_is_replayed_and_its_branch_stands_beside_the_original(page, view, evaluated, tmp_path):
    sound, failed = next(
        (one, other)
        for one, other in zip(RUNS[::2], RUNS[1::2], strict=True)
        if not other.steps[other.fault_step].tool_calls
    )
    page.goto(f"{view(evaluated)}/#/run/{failed.id}/{failed.fault_step}")
    page.get_by_label("Message", exact=True).fill(right := sound.steps[failed.fault_step].content)
    page.get_by_role("button", name="Replay from here").click()
    expect(page.locator(".experiment > summary")).to_contain_text("6 of 6 replays succeed")
    expect(page.locator("td.added").first).to_contain_text(right)
    expect(page.locator("td.removed").first).to_contain_text(failed.steps[failed.fault_step].content)
    page.get_by_role("button", name="Control 1: failure").click()
    expect(page.locator("td.added")).to_have_count(0)
    assert read_runs(tmp_path / "out/labelled.jsonl")[0].fault_step == failed.fault_step
    shutil.move(tmp_path / "out", tmp_path / "results")
    page.goto(f"{view(tmp_path / 'results')}/#/run/{failed.id}")
    expect(page.locator("td.added").first).to_contain_text(right)


def test_text_stays_text_and_long_output_and_attempts_are_shown(page, view, tmp_path):
    markup = '<img src="x" onerror="document.title=1"><b>BAD</b>'
    with Monitor(gate=Gate("auditor", auditor=KeywordAuditor()), record=tmp_path / "gated.jsonl").begin(
        markup
    ) as recording:
        recording.review(
            recording.rectify(lambda note: Step(agent=markup[:40], content="fine" if note else markup))
        )
        recording.review(Step(agent="tool", content="line\n" * 500 + "the end"))
    odd = make_run(
        "a/b #?%<i>",
        [markup, "\ud83d"],
        domain=markup,
        extra=float("nan"),
        label=Label(step=0, reason=markup),
    )
    write_runs(tmp_path / "odd.jsonl", [odd])
    page.goto(view(tmp_path / "gated.jsonl", tmp_path / "odd.jsonl") + "/#/?")
    page.locator("a.id").first.click()
    expect(page.locator(".draft")).to_have_text(markup)
    expect(page.locator(".attempt").first).to_contain_text("auditor: a bad value")
    expect(page.get_by_text("the end")).to_have_count(0)
    for key in ("End", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text("the end")).to_be_visible()
    expect(page.locator("main img")).to_have_count(0)
    page.go_back()
    page.locator("a.id").last.click()
    expect(page.locator(".step .text").first).to_have_text(markup)
    page.keyboard.press("j")
    expect(page.locator("aside")).to_contain_text("no checkpoints")
    expect(page.locator("main img, main i")).to_have_count(0)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://example.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Content-Type": "text/plain"},
        {"Host": "example.test"},
    ],
)
def test_other_origins_can_neither_write_nor_replay(view, evaluated, tmp_path, headers):
    url = view(evaluated)
    bodies = {"label": {"step": 0}, "replay": {"edit": {"step": 0, "kind": "redo"}}}
    for path, body in bodies.items():
        assert (
            httpx.post(f"{url}/api/{path}", json=body | {"key": FAILED.id}, headers=headers).status_code
            == 403
        )
    assert not (tmp_path / "out").exists()
    assert httpx.post(
        f"{url}/api/label", json={"key": FAILED.id, "step": 0}, headers={"Origin": url}
    ).is_success


def test_predictions_open_alone_and_bad_requests_are_named(view, evaluated, tmp_path):
    url = view(shutil.copy(evaluated / "predictions.jsonl", tmp_path / "alone.jsonl"))
    shown = httpx.get(f"{url}/api/run", params={"key": FAILED.id}).json()
    (audit,) = shown["audits"]
    assert (audit["standing"], len(audit["risks"]), shown["has_text"]) == ("hit", len(FAILED.steps), False)
    assert httpx.get(f"{url}/api/run?key=none").status_code == 404
    refused = httpx.post(f"{view(evaluated)}/api/label", json={"key": FAILED.id, "step": 99})
    assert refused.status_code == 400 and "no step 99" in refused.text
    with pytest.raises(InputError, match="another --out"):
        Library([evaluated], evaluated)


def test_a_routing_trace_shows_its_image_cited_boxes_rounds_and_decision(page, view, tmp_path):
    attack = "<img src=x onerror=alert(1)>"
    parts = Parts(alpha=says("Low", 1, 7, reason=attack), answer=chat_reply(attack))
    with ScriptedServer(parts) as server:
        router = Router(Panel(router_config(server.url)), RuleJudge(), tmp_path / "traces.jsonl")
        router.route(make_scene(1, id="near"), "Stop?")
        router.route(make_scene(9, id="far"), attack)
    page.goto(view(tmp_path / "traces.jsonl"))
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("Search").fill("stop? NEAR")
    expect(page.locator("a.id")).to_have_text(["near"])
    page.keyboard.press("Escape")
    page.keyboard.press("j")
    expect(page.locator("a.id")).to_be_focused()
    page.get_by_label("Search").fill("")
    page.get_by_label("For review").check()
    expect(page.locator("a.id")).to_have_text(["far"])
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="far").click()
    expect(page.locator(".answer")).to_have_text(attack)
    expect(page.get_by_role("heading")).to_have_text(["Round 1", "Round 2"])
    expect(page.locator(".box.cited")).to_have_text(["1"])
    image, box = (page.locator(name).bounding_box() for name in (".frame img", ".box.cited"))
    assert ((box["x"] - image["x"]) / image["width"], box["height"] / image["height"]) == pytest.approx(
        (0.1, 0.4), abs=0.01
    )
    expect(page.locator("main img")).to_have_count(1)
    page.keyboard.press("k")
    expect(page.locator(".task")).to_have_text("Stop?")


def test_the_viewer_opens_without_torch_and_asks_only_for_an_extra_that_has_none(evaluated):
    code = (
        "import sys, uvicorn, forewarn.cli; uvicorn.Server.run = lambda *_: None;"
        "sys.modules.update(dict.fromkeys(sys.argv[1].split())); forewarn.cli.main(sys.argv[2:])"
    )

    def view_without(modules):
        command = [sys.executable, "-c", code, modules, "view", evaluated, "--port", "0"]
        return subprocess.run(command, cwd=evaluated.parent, capture_output=True, text=True)

    assert "120 runs at http" in view_without("torch transformers peft").stderr
    assert "from the `proxy` extra" in view_without("fastapi").stderr
