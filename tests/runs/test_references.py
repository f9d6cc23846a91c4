import csv
import gzip
import json
from collections import Counter

import pytest
from helpers import shared, write_lines
from library import call, library_run, result, says

from forewarn import InputError, Label, Run, read_runs
from forewarn.runs import LabelWarning
from forewarn.runs.references import labelled_by_reference

PAY = {"name": "pay", "arguments": {"to": "Ann Lee", "amounts": ["5", "7"], "total": 12}}


def verdict(steps, expected=(PAY,), **fields):
    run = labelled_by_reference(
        Run(id="r", task="Pay.", steps=steps, meta={"expected_calls": list(expected)}, **fields)
    )
    return run.outcome, run.label and run.label.step, run.label and run.label.fault


def paid(reply="ok", call_id=None, **changes):
    return [call("pay", call_id, **PAY["arguments"] | changes), result("pay", reply, call_id)]


def test_spelling_and_order_make_no_difference():
    steps = [call("get_balance"), *paid(to=" ann  LEE", amounts=[7, 5], total=12.0, note=None), says("Paid.")]
    assert verdict(steps) == ("success", -1, None)


def test_the_first_accepted_write_that_is_not_expected_is_the_error():
    assert verdict([*paid("Error: no such payee", to="Bob"), *paid(total=13), *paid()]) == (
        "failure",
        2,
        "wrong write",
    )
    assert verdict([*paid(), *paid()]) == ("failure", 2, "wrong write")


def test_parallel_results_are_matched_by_id():
    both = call("pay", "a", to="Bob")
    both.tool_calls += call("pay", "b", **PAY["arguments"]).tool_calls
    assert verdict([both, result("pay", "ok", "b"), result("pay", "No.", "a", error=True)])[0] == "success"


def test_an_omission_is_the_agents_last_step():
    steps = [*paid("Invalid payee"), says("I cannot."), says("Bye.", "user")]
    assert verdict(steps) == ("failure", 2, "omission")


def test_a_stated_outcome_or_label_stands():
    assert verdict(paid(to="Bob"), outcome="success") == ("success", -1, None)
    assert verdict(paid(), outcome="failure") == ("failure", None, None)
    assert verdict(paid(to="Bob"), label=Label(step=1))[1] == 1


def test_a_tool_of_unknown_effect_counts_only_if_it_is_listed():
    zap = {"name": "zap", "args": {"row": 1}}
    assert verdict([call("ponder"), call("zap", row=1)], [zap])[0] == "success"
    assert verdict([call("zap", row=2)], [zap]) == ("failure", 0, "wrong write")


def test_other_ways_of_listing_a_call():
    made = [call("pay", total="10.50")]
    for listed in ({"params": {"total": 10.5}}, {"arguments": '{"total": 10.5}'}, {}):
        assert verdict(made, [{"name": "pay", **listed}])[0] == "success"
    assert verdict(made, [{"name": "pay", "arguments": {}}])[0] == "failure"


def test_tools_that_the_rule_passes_over_are_named(tmp_path):
    run = Run(id="r", task="t", steps=[call("kuendigen")], meta={"expected_calls": [{"name": "get_fee"}]})
    with pytest.warns(LabelWarning, match="count as reads: get_fee, kuendigen;"):
        read_runs(write_lines(tmp_path / "runs.jsonl", [run.model_dump()]))


def test_any_file_that_lists_its_calls_is_labelled_on_reading(tmp_path):
    chat = {"messages": [{"role": "user", "content": "Pay."}, {"role": "assistant", "content": "Paid."}]}
    records = [library_run(1, "mixes up").model_dump(), chat | {"expected_calls": [PAY]}]
    runs = read_runs(write_lines(tmp_path / "runs.jsonl", records))
    assert [(run.label.step, run.label.fault) for run in runs] == [(2, "wrong write"), (0, "omission")]
    records[0]["meta"]["expected_calls"] = ["renewLoan"]
    with pytest.warns(UserWarning, match="expected_calls, which must be a list such as"):
        unlabelled, labelled = read_runs(write_lines(tmp_path / "bad.jsonl", records))
    assert (unlabelled.label, unlabelled.meta, labelled.label.step) == (None, records[0]["meta"], 0)


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(path, "wt", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def response(*actions, output="Done."):
    steps = ", ".join(
        f"(AgentAction(tool={name!r}, tool_input={given!r}, log='Thought: Next.\\nAction: x'), {reply})"
        for name, given, reply in actions
    )
    return f"{{'input': 'q', 'output': {output!r}, 'intermediate_steps': [{steps}]}}"


def test_workbench(tmp_path):
    answer = {
        "query": "Drop note 7",
        "answer": repr(['notes.delete_note.func(note_id="7")']),
        "base_template": "T",
    }
    write_csv(tmp_path / "data/processed/queries_and_answers/notes.csv.gz", [answer])
    (tmp_path / "tools.json").write_text(
        json.dumps([{"name": "notes.delete_note", "parameters": ["note_id"]}])
    )
    (tmp_path / "system.txt").write_text("Be brief.\n")
    found = (
        "notes.search",
        {"query": "7"},
        "[{'at': Timestamp('2031-01-02'), 'size': nan, 'by': array(['a'], dtype=object)}]",
    )
    traces = [
        (response(found, ("notes.delete_note", {"note_id": "7"}, "'Deleted.'")), ""),
        (response(("notes.delete_note", {"note_id": "8"}, "'Deleted.'")), "Out of time"),
        (
            response(
                (
                    "notes.delete_note",
                    {"note_id": "9"},
                    f"__import__('os').mkdir({str(tmp_path / 'ran')!r}, 1)",
                )
            ),
            "",
        ),
        (response(("notes.delete_note", {"note_id": "9"}, "'Note not found.'")), ""),
        (response(found), "Out of time"),
        ("", "Too long"),
    ]
    rows = [{"query": "Drop note 7", "full_response": trace, "error": error} for trace, error in traces]
    write_csv(tmp_path / "data/results/notes/model_all.csv.gz", rows)
    with pytest.warns(LabelWarning, match="1 runs are skipped") as warned:
        runs = read_runs(tmp_path)
    assert len(warned) == 2 and not (tmp_path / "ran").exists()
    labels = [(-1, None), (0, "wrong write"), (0, "wrong write"), (2, "omission")]
    assert [(run.label.step, run.label.fault) for run in runs] == labels
    assert [step.as_text() for step in runs[0].steps[:2]] == [
        'Next. notes.search(query="7")',
        '[{"at": "2031-01-02", "size": null, "by": ["a"]}]',
    ]
    assert (runs[0].meta["system"], len(runs[0].meta["tools"]), len(runs[1].steps)) == ("Be brief.", 1, 2)
    write_csv(alone := tmp_path.parent / f"{tmp_path.name}-alone/results.csv.gz", rows)
    with pytest.raises(InputError, match="keep WorkBench's own layout"):
        read_runs(alone)


def test_tau2_keeps_the_policy_and_none_of_the_users_secrets(tmp_path):
    messages = [
        {"role": "assistant", "content": "Hello."},
        {"role": "user", "content": "Pay Ann."},
        {"role": "user", "tool_calls": [{"id": "u", "name": "peek", "arguments": {}, "requestor": "user"}]},
        {"role": "tool", "id": "u", "content": "SECRET", "requestor": "user"},
        {"role": "assistant", "tool_calls": [{"id": "a", "name": "pay", "arguments": {"to": "Bob"}}]},
        {"role": "tool", "id": "a", "content": "Nobody.", "error": True},
        {"role": "assistant", "content": "Paid."},
    ]
    simulation = {"id": "s", "task_id": 7, "reward_info": {"reward": 0.0}, "messages": messages}
    results = {
        "info": {"environment_info": {"domain_name": "bank", "policy": "Ask first."}},
        "tasks": [{"id": "7", "user_scenario": "SECRET", "evaluation_criteria": {"actions": [PAY]}}],
        "simulations": [simulation],
    }
    (run,) = read_runs(write_lines(tmp_path / "results.json", [results]))
    assert [step.agent for step in run.steps] == ["assistant", "user", "assistant", "pay", "assistant"]
    assert (run.task, run.meta["system"], run.group, run.steps[3].error) == (
        "Pay Ann.",
        "Ask first.",
        "tau2-bank-7",
        True,
    )
    assert (run.outcome, run.label.step, run.label.fault) == ("failure", 4, "omission")
    assert "SECRET" not in run.model_dump_json()
    (alone,) = read_runs(write_lines(tmp_path / "simulation.json", [simulation]))
    assert (alone.steps, alone.outcome, alone.label) == (run.steps, "failure", None)


@pytest.mark.filterwarnings("ignore::forewarn.runs.LabelWarning")
@pytest.mark.parametrize(
    ("name", "tasks", "counts"),
    [
        ("workbench", 547, {"success": 965, "wrong write": 1361, "omission": 1319}),
        ("tau2", 124, {"success": 1252, "wrong write": 498, "omission": 251, "failure": 116}),
    ],
)
@pytest.mark.slow
def test_public_results(name, tasks, counts):
    runs = read_runs(shared(name))
    assert Counter((run.label and run.label.fault) or run.outcome for run in runs) == counts
    assert len({run.task_key for run in runs}) == tasks
