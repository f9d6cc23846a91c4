import json
import shutil

import pytest
import torch
from helpers import ScriptedModel, make_run

from forewarn import Auditor, InputError
from forewarn.auditor.folder import Settings
from forewarn.models.local import LocalModel, sample
from forewarn.scorers.language.prompts import Limits


@pytest.fixture(scope="module")
def model(talking_model):
    return LocalModel.load(str(talking_model))


def long_run(steps):
    return make_run(texts=[f"The result is {number * 7}." for number in range(steps)])


@pytest.mark.parametrize("context", [2048, 256])
@pytest.mark.slow
def test_one_pass_equals_step_by_step_and_a_plain_forward(model, context):
    auditor, run = (
        Auditor(model, Settings(limits=Limits(context=context, answer=16), threshold=1)),
        long_run(40),
    )
    watch = auditor.watch(run.task)
    live = [watch.add(step) for step in run.steps]
    audit = auditor.audit(run)
    assert audit.risks == pytest.approx([verdict.risk for verdict in live], abs=1e-5)
    assert max(audit.risks) - min(audit.risks) > 1e-3
    assert audit.left_out == live[-1].left_out == (context == 256)
    form = auditor.format
    logits = model.model(torch.tensor([form.prompt_ids(form.prompt_for(run, 40))])).logits[0, -1]
    assert audit.risks[-1] == pytest.approx(
        logits[[form.alarm_token, form.continue_token]].softmax(0)[0].item(), abs=1e-5
    )


@pytest.mark.slow
def test_tokens_are_read_once_and_a_long_run_costs_linear_time(model):
    def encoded(steps, context):
        auditor = Auditor(model, Settings(limits=Limits(context=context, answer=16), threshold=1))
        watch, before = auditor.watch("Task r"), model.usage
        for step in long_run(steps).steps:
            watch.add(step)
        read = (model.usage - before).uncached_tokens
        whole = Settings(limits=Limits(context=30_000)).build_format(model.tokenizer)
        return read / len(whole.prompt_ids(whole.prompt_for(long_run(steps), steps)))

    assert encoded(30, 2048) == 1
    assert encoded(400, 400) < 2.5


def test_checks_and_alarms_leave_no_trace_in_later_steps(model):
    plain, busy = (Auditor(model, Settings(threshold=threshold)).watch("Add.") for threshold in (1, 0))
    for text in ("It is 5.", "It is 6."):
        assert busy.check("other", "A candidate.", tool_calls=[{"name": "add", "arguments": {"a": 1}}]).alarm
        assert busy.check("a", text).risk == pytest.approx(busy.step("a", text).risk, abs=1e-5)
        plain.step("a", text)
    assert busy.step("a", "Done.").risk == pytest.approx(plain.step("a", "Done.").risk, abs=1e-5)


@pytest.mark.parametrize(
    ("reply", "step"), [(" here|agent0|why", 2), (" 1|agent1|why", 1), (" 9|x|why", 2), ("??", 2)]
)
def test_an_alarm_names_a_step_that_exists_and_its_speaker(tokenizer, reply, step):
    auditor, run = (
        Auditor(ScriptedModel(tokenizer, reply), Settings()),
        make_run(texts=["a", "b", "BAD", "BAD"]),
    )
    watch = auditor.watch(run.task)
    verdicts = [watch.add(each) for each in run.steps[:3]]
    assert [verdict.status for verdict in verdicts] == ["continue", "continue", "alarm"]
    assert (verdicts[2].step, verdicts[2].agent) == (step, run.steps[step].agent)
    assert verdicts[2].reason and verdicts[2].risk > 0.9
    assert auditor.audit(run, reasons=True).alarm == verdicts[2]
    assert (auditor.audit(run).alarm.step, auditor.audit(run).alarm.reason) == (step, None)


@pytest.mark.parametrize("text", ["CRASH", "NAN"])
def test_a_missing_score_is_unjudged_and_never_safe(tokenizer, text):
    auditor = Auditor(ScriptedModel(tokenizer), Settings())
    verdict = auditor.watch("t").step("a", text)
    assert (verdict.status, verdict.risk, verdict.alarm) == ("unjudged", None, False)
    audit = auditor.audit(make_run(texts=[text]))
    assert (audit.status, audit.failure) == ("unjudged", verdict.reason)


@pytest.mark.parametrize(
    ("answer", "status"),
    [('{"answer": "SAFE"}', "continue"), ('{"answer": 0, "reason": "r"}', "alarm"), ("?", "unjudged")],
)
def test_think_format(tokenizer, answer, status):
    model = ScriptedModel(tokenizer, f"<think>Step 0.</think><answer>{answer}</answer>")
    audit = Auditor(model, Settings(prompt_format="think")).audit(make_run())
    assert (audit.status, len(audit.risks)) == (status, 1 if status == "alarm" else 3)


def test_another_format_or_prompt_version_is_refused(talking_model, tmp_path):
    with pytest.raises(InputError, match="trained for the `stream` format"):
        Auditor.load(talking_model, prompt_format="think")
    shutil.copy(talking_model / "config.json", tmp_path)
    (tmp_path / "forewarn.json").write_text(json.dumps({"prompt_version": 99}))
    with pytest.raises(InputError, match="version 99"):
        Auditor.load(tmp_path)


@pytest.mark.parametrize("budget", [10, 10_000])
def test_sampling_from_shared_padded_prompts_agrees_with_plain_decoding(model, stream, monkeypatch, budget):
    monkeypatch.setattr("forewarn.models.local.SAMPLING_CACHE_TOKENS", budget)
    prompts = [stream.prompt_ids(stream.prompt_for(long_run(9), count)) for count in (1, 9)]
    prompts[1].append(stream.alarm_token)
    end = stream.end_token
    greedy = [model.session().generate(ids, 12, lambda answer: answer[-1] == end) for ids in prompts]
    assert greedy[0] != greedy[1]
    assert sample(model.model, prompts, 2, 12, [end], 1.0, 1e-6) == [greedy[0]] * 2 + [greedy[1]] * 2
