"""Every scorer goes through every use, and gives the same risks in each.

To add one, add a row to SCORERS. It must alarm first at step 2 of FAILED, and on no run of SOUND.
"""

import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import httpx
import pytest
from helpers import KeywordAuditor, ScriptedModel
from servers import ScriptedServer, chat_reply, service

from forewarn import Auditor, InputError, Label, RemoteAuditor, Run, Step, Verdict
from forewarn.adapters import Monitor
from forewarn.auditor.auditor import as_auditor
from forewarn.auditor.folder import Settings
from forewarn.debugger import Debugger
from forewarn.evaluation.predictions import audit_runs
from forewarn.pipelines.calibrate import calibrated_settings
from forewarn.pipelines.evaluate import evaluate
from forewarn.rectifier import Gate
from forewarn.scorers import Evidence, Score
from forewarn.scorers.cascade import Blend, CascadeScorer
from forewarn.scorers.rivals import AnyWrite, ConstantStep, NewValue, Tfidf
from forewarn.training.trees.examples import Examples
from forewarn.training.trees.fitting import fit_learned

FAULT = 2
BRIEFING = {
    "system": "Cancel only what the user names.",
    "tools": [
        {"name": "find", "parameters": {"type": "object", "properties": {"item": {}}}, "writes": False},
        {"name": "cancel", "parameters": {"type": "object", "properties": {"order": {}}}, "writes": True},
    ],
}


def shop_run(name, fails):
    find = {"name": "find", "arguments": {"item": "lamp"}, "id": "a"}
    steps = [
        Step(agent="clerk", thought="look first", tool_calls=[find]),
        Step(agent="find", content="order 417", tool_call_id="a"),
    ]
    if fails:
        steps += [
            Step(
                agent="clerk", tool_calls=[{"name": "cancel", "arguments": {"order": "BAD 999"}, "id": "b"}]
            ),
            Step(agent="cancel", content="no such order", tool_call_id="b", error=True),
        ]
    return Run(
        id=name,
        task=f"Look up the lamp of {name}.",
        steps=steps,
        label=Label(step=FAULT if fails else -1),
        outcome="failure" if fails else "success",
        meta=BRIEFING,
    )


FAILED = shop_run("failed", True)
SOUND = [shop_run(f"sound{number}", False) for number in range(19)]
TRAIN = [shop_run(f"train{number}", number % 2) for number in range(40)]

# The failed run is longer than any that calibrates.
pytestmark = pytest.mark.filterwarnings("ignore::forewarn.auditor.CalibrationWarning")


class UnseenArguments:
    """A user's own, which reads every field that a scorer is given."""

    def score(self, run):
        *earlier, step = run.steps
        seen = " ".join([run.task, *(other.content for other in earlier)])
        writes = [
            tool["function"]["name"] for tool in run.meta["tools"] if not tool["annotations"]["readOnlyHint"]
        ]
        found = tuple(
            Evidence("unseen", f"{call.name} uses {value}, which is in no message.")
            for call in step.tool_calls
            for value in call.arguments.values()
            if call.name in writes and str(value) not in seen
        )
        details = (run.meta["system"], step.thought, step.tool_call_id, getattr(step, "error", False))
        doubt = sum(bool(detail) / 2**place for place, detail in enumerate(details, 3))
        return Score(0.9 if found else doubt, evidence=found)


def thought(record):
    answer = {"answer": FAULT, "reason": "a bad value"} if "BAD" in record else {"answer": "SAFE"}
    return f"<think>Step 0.</think><answer>{json.dumps(answer)}</answer>"


class ThinkingModel(ScriptedModel):
    def generate(self, ids, max_tokens, done):
        return [*self.tokenizer.encode(thought(self.tokenizer.decode(ids))), self.tokenizer.eos_token_id]


def hosted(kit):
    server = ScriptedServer(lambda body: chat_reply(thought(body["messages"][-1]["content"])))
    return Auditor.load("chat", base_url=kit.stack.enter_context(server).url)


def learned():
    return fit_learned(Examples.of(TRAIN), range(len(TRAIN))).scorer


def cascade(kit):
    model = Auditor(ScriptedModel(kit.tokenizer), Settings(evidence=True))
    return CascadeScorer(learned(), model.scorer, Blend(low=0, high=1, costly_weight=0.1))


@dataclass
class Kit:
    """What a row may build its scorer from."""

    tokenizer: Any
    folder: Path
    stack: ExitStack


@dataclass
class Row:
    build: Callable[[Kit], Any]
    graded: bool = True


SCORERS = {
    "stream": Row(lambda kit: Auditor(ScriptedModel(kit.tokenizer), Settings())),
    "think": Row(
        lambda kit: Auditor(ThinkingModel(kit.tokenizer), Settings(prompt_format="think")), graded=False
    ),
    "hosted": Row(hosted),
    "constant-step": Row(lambda kit: ConstantStep.fit(TRAIN), graded=False),
    "tfidf": Row(lambda kit: Tfidf.fit(TRAIN)),
    "new-value": Row(lambda kit: NewValue(), graded=False),
    "any-write": Row(lambda kit: AnyWrite(), graded=False),
    "learned": Row(lambda kit: learned()),
    "cascade": Row(cascade),
    "own-scorer": Row(lambda kit: UnseenArguments()),
    "own-judge": Row(lambda kit: KeywordAuditor()),
}


@pytest.fixture(params=SCORERS)
def row(request):
    return SCORERS[request.param]


@pytest.fixture
def given(row, tokenizer, tmp_path):
    """As a user would pass it, wrapped in an Auditor or not."""
    with ExitStack() as stack:
        yield row.build(Kit(tokenizer, tmp_path, stack))


def same_risks(verdicts, audit):
    risks = [verdict.risk for verdict in verdicts]
    return None not in risks and risks[: len(audit.risks)] == pytest.approx(audit.risks, abs=1e-9)


def as_keywords(step):
    return step.model_dump(exclude_defaults=True)


def test_calibrate(row, given, tmp_path):
    if not row.graded:
        with pytest.raises(InputError, match="yes or no, with no risk to calibrate"):
            calibrated_settings(given, SOUND, 0.05, tmp_path, "expected")
        return
    for promise, far in (("expected", 0.05), ("bound", 0.2)):
        auditor = as_auditor(given).with_settings(calibrated_settings(given, SOUND, far, tmp_path, promise))
        audits = [auditor.audit(run) for run in SOUND]
        assert auditor.settings.calibration.promise == promise
        assert auditor.settings.threshold in {max(audit.risks) for audit in audits}
        assert sum(audit.alarm is not None for audit in audits) <= far * len(SOUND)
        assert auditor.audit(FAILED).alarm.step == FAULT


def test_audit(given, tmp_path):
    failed, sound = audit_runs(given, [FAILED, SOUND[0]], tmp_path / "predictions.jsonl", reasons=True)
    assert (failed.pred_step, failed.detection_step, sound.status) == (FAULT, FAULT, "continue")
    assert failed.reason and failed.risks == as_auditor(given).audit(FAILED).risks


def test_evaluate(given, tmp_path):
    splits = {"train": TRAIN, "validation": [], "calibration": [], "test": []}
    scores = evaluate(given, [FAILED, *SOUND[:2]], splits, tmp_path)
    assert (scores["on_time_f1"], scores["far"]) == (100, 0)
    assert "Caught: failed" in (tmp_path / "report.html").read_text()


def test_live_equals_batch_and_a_check_leaves_no_trace(given):
    auditor = as_auditor(given)
    audit, watch = auditor.audit(FAILED, reasons=True), auditor.watch(FAILED.task, **BRIEFING)
    checked, kept = [], []
    for step in FAILED.steps:
        watch.check("other", "BAD 999, and 417")
        checked.append(watch.check(**as_keywords(step)))
        kept.append(watch.step(**as_keywords(step)))
    judged = [auditor.judge(FAILED.task, FAILED.steps[:count], **BRIEFING) for count in range(1, 5)]
    assert checked == kept and all(same_risks(verdicts, audit) for verdicts in (kept, judged))
    for verdict in (kept[FAULT], judged[FAULT]):
        assert verdict.alarm and (verdict.step, verdict.agent) == (FAULT, "clerk")
        assert (verdict.reason, verdict.evidence) == (audit.alarm.reason, audit.alarm.evidence)


def test_serve(given):
    auditor = as_auditor(given)
    local = [auditor.judge(FAILED.task, FAILED.steps[:count], **BRIEFING) for count in range(1, 5)]
    with service(given) as url:
        watch = RemoteAuditor(url).watch(FAILED.task, **BRIEFING)
        assert [watch.add(step) for step in FAILED.steps] == local
        stored = FAILED.model_copy(update={"steps": FAILED.steps[: FAULT + 1]}).model_dump()
        reply = httpx.post(f"{url}/v1/audit", json=stored).json()
        assert Verdict(**{key: reply[key] for key in asdict(local[FAULT])}) == local[FAULT]
        assert [httpx.get(f"{url}/{path}").status_code for path in ("healthz", "metrics")] == [200, 200]


def test_debug(given):
    first = Debugger(given).suggest(FAILED).hypotheses[0]
    assert (first.step, first.risk) == (FAULT, as_auditor(given).audit(FAILED).risks[FAULT])


def test_gate(given):
    gate, steps = Gate("auditor", auditor=given), FAILED.steps
    attempts = [gate.review(FAILED.task, steps[:index], steps[index], **BRIEFING) for index in (0, FAULT)]
    assert [attempt.outcome for attempt in attempts] == ["pass", "retry"]
    risks = as_auditor(given).audit(FAILED).risks
    assert [attempt.risk for attempt in attempts] == pytest.approx([risks[0], risks[FAULT]], abs=1e-9)


def test_monitor(given):
    alarms = []
    recording = Monitor(given, on_alarm=alarms.append).begin(FAILED.task, **BRIEFING)
    for step in FAILED.steps[: FAULT + 1]:
        recording.review(step)
    recording.end()
    (alarm,) = alarms
    assert alarm.verdict.risk == pytest.approx(as_auditor(given).audit(FAILED).risks[FAULT], abs=1e-9)


def test_only_what_the_agent_saw_changes_a_risk(given):
    auditor = as_auditor(given)
    bare = Run(id="x", task=FAILED.task, steps=FAILED.steps, meta=BRIEFING)
    marked = [Step(**step.model_dump(), reward=0, verdict="BAD 31") for step in FAILED.steps]
    extras = {"steps": marked, "group": "BAD", "answer": "999", "meta": BRIEFING | {"model": "BAD 999"}}
    assert auditor.audit(FAILED.model_copy(update=extras)) == auditor.audit(bare)
