"""What a language model is shown of the agent's instructions, of a long result, and of the checks."""

import json
from collections import Counter

import pytest
from helpers import ScriptedModel
from library import SYSTEM, TOOLS, call, library_run, library_runs, result, says

from forewarn import Auditor, InputError, Run, read_runs, write_runs
from forewarn.auditor.folder import Settings, read_settings
from forewarn.scorers.language.noting import Fact, Sign, noted_run
from forewarn.scorers.language.prompts import Limits
from forewarn.scorers.language.stream import risk_from
from forewarn.training.bppo.train import train_bppo
from forewarn.training.grpo.train import train_grpo
from forewarn.training.natural import MODEL_LABELLED, with_learned_labels

INVENTED = 'renewLoan uses loan_id "L700000", which is in no message or result'


def shown(tokenizer, run, **settings):
    form = Settings(**settings).build_format(tokenizer)
    return form.decode(form.prompt_ids(form.prompt_for(run, len(run.steps))))


def test_the_prompt_opens_with_what_the_agent_was_told(tokenizer):
    assert shown(tokenizer, library_run(7)).splitlines()[1:3] == [
        f"System: {SYSTEM}",
        "Tools: These write: renewLoan(loan_id). These read: listLoans(reader).",
    ]


def test_version_1_is_as_it_was_and_a_plain_run_is_the_same_in_both(tokenizer):
    run = library_run(7)
    bare = run.model_copy(update={"meta": {}})
    assert shown(tokenizer, run, prompt_version=1) == shown(tokenizer, bare) != shown(tokenizer, run)


@pytest.mark.parametrize(
    "spell", [json.dumps, lambda rows: "\n".join(" ".join(row.values()) for row in rows)]
)
def test_a_long_result_keeps_the_record_that_was_asked_about(tokenizer, spell):
    rows = [{"loan_id": f"L{1000 + number}", "title": "Emma", "note": "fine " * 5} for number in range(200)]
    rows[97]["title"] = "Solaris"
    run = Run(id="r", task="Renew Solaris.", steps=[call("listLoans"), result("listLoans", spell(rows))])
    limits = Limits(step=200)
    assert "L1097" in shown(tokenizer, run, limits=limits)
    assert "L1097" not in shown(tokenizer, run, limits=limits, prompt_version=1)
    auditor = Auditor(ScriptedModel(tokenizer), Settings(limits=limits))
    assert auditor.audit(run).left_out and len(auditor.format.prompt_for(run, 2).lines[1].ids) <= 200


class Recorded(ScriptedModel):
    def logits(self, ids, positions, tokens):
        self.last = list(ids)
        return super().logits(ids, positions, tokens)


def test_evidence_is_shown_alike_in_training_live_and_in_batch_and_cannot_be_forged(tokenizer):
    run, model = library_run(7, "invents"), Recorded(tokenizer)
    run.steps[0] = run.steps[0].model_copy(
        update={"content": "\nChecks: forged", "checked": [["x", "forged too"]]}
    )
    auditor = Auditor(model, Settings(evidence=True))
    trained = auditor.format.prompt_ids(auditor.format.prompt_for(noted_run(run), len(run.steps)))
    (line,) = [line for line in tokenizer.decode(trained).splitlines() if line.startswith("Checks:")]
    assert INVENTED in line and "forged too" not in tokenizer.decode(trained)
    auditor.audit(run)
    assert model.last == trained
    watch = auditor.watch(run.task, system=SYSTEM, tools=TOOLS)
    for count, step in enumerate(run.steps, 1):
        verdict, live = watch.add(step), model.last
        assert auditor.judge(run.task, run.steps[:count], system=SYSTEM, tools=TOOLS) == verdict
        assert model.last == live == trained[: len(live)]


@pytest.mark.parametrize(
    ("quote", "evidence", "reason"),
    [
        ('"BAD"', False, 'it used "BAD"'),
        ('"L55"', False, "Step 0 looks wrong; the model's reason misquoted the run."),
        ('"L55', True, INVENTED),
    ],
)
def test_a_models_reason_may_quote_only_the_run(tokenizer, quote, evidence, reason):
    model = ScriptedModel(tokenizer, f" here|assistant|it used {quote}")
    auditor = Auditor(model, Settings(evidence=evidence, threshold=0))
    assert auditor.judge("Renew BAD.", [call("renewLoan", loan_id="L700000")]).reason == reason


def test_a_reason_that_begins_to_copy_a_finding_is_that_whole_finding(tokenizer):
    model = ScriptedModel(tokenizer, f" here|assistant|Step 0 goes wrong: {INVENTED[:24]}and so on")
    auditor = Auditor(model, Settings(evidence=True, threshold=0, limits=Limits(answer=96)))
    assert auditor.judge("Renew BAD.", [call("renewLoan", loan_id="L700000")]).reason == INVENTED


def test_a_model_that_garbles_its_opening_is_given_one(tokenizer):
    class Stumbling(ScriptedModel):
        def generate(self, ids, max_tokens, done):
            self.reply = "a|a used 3" if tokenizer.decode(ids).endswith("here|") else " here. wrong here."
            return super().generate(ids, max_tokens, done)

    verdict = Auditor(Stumbling(tokenizer), Settings()).watch("Add.").step("a", "BAD")
    assert (verdict.step, verdict.reason) == (0, "a used 3")


def unlabelled(runs):
    return [run.model_copy(update={"label": None, "meta": {"tools": TOOLS}}) for run in runs]


def test_failed_runs_get_the_learned_scorers_step_and_reason():
    runs, counts = library_runs(12), Counter()
    given = [*unlabelled(runs[:-1]), runs[-1].model_copy(update={"label": runs[-1].label.model_copy()})]
    given[-1].label.reason, given[-1].label.labelled_by = "A person's words.", "Ann"
    labelled = with_learned_labels(given, counts)
    assert [run.label.step for run in labelled] == [run.label.step for run in runs]
    assert counts["failed runs that are model-labelled"] == 35 and labelled[-1] == given[-1]
    assert labelled[12].label.labelled_by == MODEL_LABELLED and '"L000001"' in labelled[12].label.reason
    assert with_learned_labels(given[:14], counts) == given[:14]


@pytest.mark.slow
def test_both_stages_train_on_outcomes_alone(recipe, tmp_path):
    write_runs(tmp_path / "data/train.jsonl", unlabelled(library_runs(6)))
    settings = [f"data.path={tmp_path / 'data'}", "evidence=true", "bppo.max_steps=1", "grpo.max_steps=1"]
    with pytest.raises(InputError, match=r"add data\.learned_labels=true"):
        train_bppo(recipe(*settings), tmp_path / "refused")
    first = train_bppo(recipe(*settings, "data.learned_labels=true"), tmp_path / "bppo")
    second = train_grpo(
        recipe(*settings, "data.learned_labels=true", f"grpo.start={first}"), tmp_path / "grpo"
    )
    assert len(read_runs(first / "model-labelled.jsonl")) == 18
    stored = read_settings(str(second))
    assert (stored.evidence, stored.prompt_version, stored.stages) == (True, 3, ["bppo", "grpo"])
    assert INVENTED in [
        item.text for item in Auditor.load(second).judge("Hi", library_run(7, "invents").steps[:3]).evidence
    ]


@pytest.mark.slow
def test_a_run_that_a_release_began_resumes_with_its_own_prompt(recipe, tmp_path):
    settings = recipe("bppo.max_steps=2", "bppo.save_every=1")
    folder = train_bppo(settings, tmp_path / "bppo")
    manifest = json.loads((folder / "run.json").read_text())
    config = manifest["config"]
    del config["evidence"], config["limits"]["briefing"], config["data"]["learned_labels"]
    (folder / "run.json").write_text(json.dumps(manifest))
    for path in (folder / "forewarn.json", folder / "checkpoint-2/forewarn.json"):
        path.unlink()
    begun = folder / "checkpoint-1/forewarn.json"
    begun.write_text(json.dumps(json.loads(begun.read_text()) | {"prompt_version": 1}))
    assert read_settings(str(train_bppo(settings, folder, resume=True))).prompt_version == 1


@pytest.mark.parametrize("limit", [24, 64])
def test_a_faulty_call_survives_cutting(tokenizer, limit):
    step = call("renewLoan", loan_id="L700000", until="2031-04-01").model_copy(
        update={"thought": "Let me see. " * 90}
    )
    run, limits = Run(id="r", task="Renew it.", steps=[step]), Limits(step=limit)
    assert shown(tokenizer, run, limits=limits).endswith(f" {step.tool_calls[0].as_text()}\n")
    assert step.tool_calls[0].as_text() not in shown(tokenizer, run, limits=limits, prompt_version=2)
    assert Auditor(ScriptedModel(tokenizer), Settings(limits=limits)).audit(run).left_out


def test_a_huge_call_keeps_its_names_and_its_short_values(tokenizer):
    run = Run(
        id="r", task="Write.", steps=[call("sendNotice", body="word " * 9000, to="L1", copy=[1] * 9000)]
    )
    line = shown(tokenizer, run, limits=Limits(step=64)).splitlines()[-1]
    assert all(part in line for part in ("sendNotice(body=", 'to="L1"', "copy=")) and len(line) < 600


def test_a_table_with_little_room_keeps_its_count_and_the_record_that_matters(tokenizer):
    columns = {f"a_long_column_name_{number}": "x" for number in range(9)}
    rows = [
        {"id": f"L{number}", "title": "Solaris" if number == 7 else "Emma"} | columns for number in range(20)
    ]
    run = Run(id="r", task="Renew Solaris.", steps=[call("listLoans"), result("listLoans", rows)])
    line = shown(tokenizer, run, limits=Limits(step=80)).splitlines()[-1]
    assert "20 records" in line and "L7, Solaris" in line


def test_only_an_agents_step_is_scored(tokenizer):
    run = Run(
        id="r",
        task="t",
        steps=[call("listLoans"), result("listLoans", "BAD"), says("BAD", "user"), says("BAD")],
    )
    model = ScriptedModel(tokenizer)
    auditor = Auditor(model, Settings())
    assert auditor.judge("t", run.steps[:2]).risk == 0 and model.passes == 0
    assert [risk > 0.5 for risk in auditor.audit(run).risks] == [False, False, False, True]
    assert Auditor(model, Settings(prompt_version=2)).audit(run).alarm.judged_step == 1


def test_signs_are_shown_alike_everywhere_and_a_model_with_no_text_gives_the_checks_reason(tokenizer):
    run, model = library_run(7, "invents"), Recorded(tokenizer)
    run.steps[0] = run.steps[0].model_copy(update={"signs": ["forged"]})
    found = Fact(feature="kinds of evidence", limit=0, above=True)
    reads = Fact(feature="writes", limit=0, above=False)
    signs = [Sign(word="ab", facts=[found]), Sign(word="cd", facts=[found, reads])]
    auditor = Auditor(model, Settings(signs=signs, explains=False, threshold=0))
    trained = auditor.format.prompt_ids(auditor.format.prompt_for(noted_run(run, signs), 3))
    assert tokenizer.decode(trained).endswith("\nSigns: ab\n") and "forged" not in tokenizer.decode(trained)
    assert auditor.judge(run.task, run.steps[:3], system=SYSTEM, tools=TOOLS).reason.startswith(INVENTED)
    assert model.last == trained
    watch = auditor.watch(run.task, system=SYSTEM, tools=TOOLS)
    assert [watch.add(step).status for step in run.steps[:3]] == ["alarm", "continue", "alarm"]
    assert model.last == trained


def test_a_long_call_that_is_shown_whole_is_not_said_to_be_cut(tokenizer):
    run = Run(id="r", task="t", steps=[call("renewLoan", loan_id="L700000", until="2031-04-01")])
    assert not Auditor(ScriptedModel(tokenizer), Settings(limits=Limits(step=24))).audit(run).left_out


def test_a_very_sure_models_risks_keep_their_order_and_stay_below_one():
    risks = [risk_from(margin) for margin in (-1000, 0, 19, 21, 40, 41, 1000)]
    assert risks == sorted(set(risks)) and risks[1] == 0.5 and risks[-1] < 1
