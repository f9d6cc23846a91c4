"""Whatever Forewarn accepts or writes, it reads back, and judges as it did the first time."""

import gzip
import json
import math
from datetime import date
from decimal import Decimal

import numpy as np
import pytest
from fastapi.testclient import TestClient
from helpers import KeywordAuditor, make_run, transcript
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from forewarn import Auditor, InputError, Run, Step, ToolCall, read_runs
from forewarn.adapters import Monitor, TeamStopped
from forewarn.base.files import records
from forewarn.base.secrets import without_secrets
from forewarn.checks.runner import check_run
from forewarn.scorers import Score, Scorer
from forewarn.service.app import create_app

pytestmark = pytest.mark.filterwarnings("ignore::forewarn.runs.LabelWarning")

TEXT = st.text(max_size=12) | st.sampled_from(["", "\ud83d", "\udc80", "\u2028\r\x00", "{", "[1]", "\ufeff"])
ODD = st.sampled_from(
    [date(2026, 1, 2), np.int64(3), np.float32(0.5), Decimal("1.5"), b"\xff", frozenset([1])]
)
KEYS = TEXT | ODD | st.none() | st.booleans() | st.integers() | st.tuples(st.integers(), TEXT)


def nested(depth):
    value = "core"
    for level in range(depth):
        value = {"in": value} if level % 2 else [value]
    return value


def looped():
    (value := []).extend([value, value])
    return value


VALUES = st.recursive(
    TEXT | ODD | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
CALLS = st.fixed_dictionaries(
    {"name": TEXT}, optional={"arguments": TEXT | st.dictionaries(KEYS, VALUES, max_size=3), "id": TEXT}
)
STEPS = st.fixed_dictionaries(
    {"agent": st.sampled_from(["a", "tool", "user", " "]), "content": TEXT | st.none()},
    optional={
        "thought": TEXT,
        "tool_calls": st.lists(CALLS, max_size=2),
        "tool_call_id": TEXT,
        "note": VALUES,
    },
) | st.fixed_dictionaries({"agent": st.just("tool")}, optional={"tool_call_id": TEXT, "error": st.booleans()})


class Checked(Scorer):
    """It runs every check."""

    def score(self, run):
        list(check_run(run))
        return Score(len(run.steps) % 5 / 10)


def round_trip(steps, folder, auditor, client):
    (file := folder / "runs.jsonl").unlink(missing_ok=True)
    monitor = Monitor(auditor, record=file, timeout=math.inf)
    with monitor.begin("t") as recording:
        live = [recording.review(step).risk for step in [*steps, {"agent": "a", "content": "after"}]]
    (run,) = read_runs(file)
    assert None not in live and auditor.audit(run).risks == live
    stored = json.loads(file.read_text())
    for count in range(1, len(live) + 1):
        body = json.dumps(stored | {"steps": stored["steps"][:count]})
        reply = client.post("/v1/audit", content=body, headers={"Content-Type": "application/json"})
        assert reply.json()["risk"] == live[count - 1], reply.text
    return monitor.runs[0], run


@pytest.fixture(params=["checks", "language model"])
def served(request, scripted_auditor):
    auditor = Auditor(Checked()) if request.param == "checks" else scripted_auditor
    with TestClient(create_app(auditor), base_url="http://localhost") as client:
        yield auditor, client


@settings(max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(STEPS, max_size=3))
@pytest.mark.slow
def test_any_step_is_judged_recorded_read_and_served(served, tmp_path, steps):
    live, stored = round_trip(steps, tmp_path, *served)
    assert [step.content for step in stored.steps] == [step.content for step in live.steps]


@pytest.mark.parametrize(
    "make",
    [looped, lambda: 10**5000, *(lambda depth=depth: nested(depth) for depth in (93, 96, 99, 300, 2000))],
)
def test_so_is_an_argument_that_json_cannot_hold(served, tmp_path, make):
    round_trip([Step(agent="a", tool_calls=[ToolCall(name="f", arguments={"x": make()})])], tmp_path, *served)


@pytest.mark.parametrize("place", ["arguments", "tools"])
def test_a_value_that_holds_itself_is_judged_beside_a_secret(served, monkeypatch, place):
    monkeypatch.setenv("SOME_API_KEY", "a-long-secret-value")
    odd = {"x": looped() if place == "arguments" else 1}
    steps = [Step(agent="a", tool_calls=[ToolCall(name="f", arguments=odd)]), Step(agent="a", content="Done")]
    tools = [{"name": "f", "parameters": {"examples": looped()}}] * (place == "tools")
    assert None not in served[0].audit(Run(id="r", task="t", steps=steps, meta={"tools": tools})).risks


def test_odd_keys_read_the_same_live_and_recorded(served, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "a-long-secret-value")
    by_day = {date(2026, 1, 2): 1, (1, 2): 2, np.int64(7): 3, None: 4}
    step = Step(agent="a", tool_calls=[ToolCall(name="f", arguments={"by": by_day})])
    live, stored = round_trip([step, Step(agent="a", content="a-long-secret-value")], tmp_path, *served)
    assert transcript(stored)[:2] == [transcript(live)[0], ("a", without_secrets("a-long-secret-value"))]
    assert stored.steps[0].as_text() == 'f(by={"2026-01-02": 1, "(1, 2)": 2, "7": 3, "null": 4})'
    assert step.tool_calls[0].arguments["by"] == by_day


@pytest.mark.parametrize("first", [Step(agent="tool", tool_call_id="1"), Step(agent="a", text="misspelt")])
def test_no_step_blinds_the_later_ones(scripted_auditor, first):
    recording = Monitor(scripted_auditor, on_alarm="stop").begin("t")
    assert recording.review(first).status == ("continue" if first.tool_call_id else "unjudged")
    with pytest.raises(TeamStopped):
        recording.review(Step(agent="a", content="BAD"))


@pytest.mark.parametrize("depth", [90, 95, 97, 99, 100, 101, 400])
def test_import_reads_what_it_wrote_of_deep_arguments(cli, tmp_path, depth):
    call = {"id": "1", "function": {"name": "f", "arguments": json.dumps({"x": nested(depth)})}}
    chat = [{"role": "user", "content": "t"}, {"role": "assistant", "tool_calls": [call]}]
    (tmp_path / "chat.json").write_text(json.dumps(chat))
    cli("data", "import", "chat.json", "-o", "runs.jsonl")
    assert "core" in read_runs(tmp_path / "runs.jsonl")[0].steps[0].as_text()


def test_no_timeout_is_too_long():
    monitor = Monitor(KeywordAuditor(), timeout=math.inf, shadow=True)
    with monitor.begin("t") as recording:
        recording.review(Step(agent="a", content="BAD"))
    assert monitor.flush(math.inf) and monitor.runs[0].steps[0].verdict["status"] == "alarm"


@pytest.mark.parametrize("shape", ["[{}]", '{{"task": "t", "steps": [{}]}}', "[\n{}]"])
def test_a_swarm_of_tiny_values_is_refused_unbuilt(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(records, "MAX_CONTAINERS", 400_000)
    (path := tmp_path / "runs.json.gz").write_bytes(gzip.compress(shape.format("{}," * 10**6).encode()))
    with pytest.raises(InputError, match="holds over 400,000 objects"):
        read_runs(path)
    run = make_run(texts=['{"a\\": [{}, ' * 400_000])
    path.write_text(run.model_dump_json())
    assert read_runs(path) == [run]


@given(st.recursive(st.text('"\\,{[a'), st.lists), st.integers(1, 7))
def test_values_are_counted_wherever_the_text_is_cut(value, size):
    def count(item):
        return 1 + max(0, len(item) - 1) + sum(map(count, item)) if isinstance(item, list) else 0

    text = json.dumps(value)
    for most in filter(lambda most: most > 0, (count(value) - 1, count(value))):
        counter = records.ValueCount(most)
        fits = all(counter.fits(text[start : start + size]) for start in range(0, len(text), size))
        assert fits == (most == count(value))
