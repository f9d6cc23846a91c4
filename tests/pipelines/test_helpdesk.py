"""The help-desk example from recording to debugging, with a scripted model in place of the real one."""

import json
import random
import re
from importlib import import_module

import pytest
from helpers import ROOT
from servers import ScriptedServer, chat_reply

from forewarn.runs import read_runs


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/helpdesk")
    return import_module


def test_only_the_reference_change_leaves_the_right_state(example):
    desk = example("desk")
    splits = desk.make_tasks({"train": 300, "test": 160})
    assert len({task.request for own in splits.values() for task in own}) == 460
    for task in splits["test"]:
        right, wrong = desk.Desk(task), desk.Desk(task)
        assert not (right.is_right or right.is_changed)
        right.call(**task.reference)
        other = next(key for key in task.tickets if key != task.reference["arguments"]["id"])
        wrong.call(task.reference["name"], task.reference["arguments"] | {"id": other})
        assert right.is_right and wrong.is_changed and not wrong.is_right
    for name, arguments in (("is_right", {}), ("close_ticket", {"id": "T0"}), ("close_ticket", {})):
        assert right.call(name, arguments).startswith("Error") and right.is_right


@pytest.mark.slow
def test_the_study_learns_a_gate_that_saves_runs_and_resumes_for_nothing(example, monkeypatch, tmp_path):
    study, counts = example("study"), {"pilot": 2, "train": 70, "test": 16}
    monkeypatch.setattr(study, "TASKS", counts)
    monkeypatch.setattr(study, "DEBUGGED", 3)
    tasks = {task.request: task for own in example("desk").make_tasks(counts).values() for task in own}

    def careless(body):
        """It looks the customer up, and then often calls the wrong tool."""
        if len(body["messages"]) == 1:
            return chat_reply("Hello.")
        task = tasks[body["messages"][1]["content"]]
        name, arguments = task.reference.values()
        if not re.search('"role": "tool"', json.dumps(body["messages"])):
            name, arguments = "find_tickets", {"customer": task.tickets[arguments["id"]]["customer"]}
        elif body["temperature"] and random.Random(body["seed"]).random() < 0.4:
            name, arguments = "assign_ticket", {"id": arguments["id"], "staff": "Ted"}
        function = {"name": name, "arguments": json.dumps(arguments)}
        return chat_reply(
            None, tool_calls=[{"id": f"call{body['seed']}", "type": "function", "function": function}]
        )

    with ScriptedServer(careless) as server:
        for stage in ("test", "debug", "label"):
            study.study(stage, server.url, "m", tmp_path)
        arms, debugged = (json.loads((tmp_path / f"{stage}.json").read_text()) for stage in ("test", "debug"))
        server.bodies.clear()
        study.study("test", server.url, "m", tmp_path)
        assert len(server.bodies) == 1 and json.loads((tmp_path / "test.json").read_text()) == arms
    labelled = read_runs(tmp_path / "test/ungated/labelled.jsonl")
    assert {(run.outcome, run.fault_step) for run in labelled} == {("success", None), ("failure", 2)}
    gate = arms["gate_with_no_feedback"]
    assert (
        gate["failures_removed"] > 50
        and gate["extra_generated_tokens"] > 0 == arms["ungated"]["retries_per_reply"]
    )
    assert arms["blind_retries"]["retries_per_reply"] == pytest.approx(gate["retries_per_reply"], abs=0.25)
    assert {(row["reference"], row["debugger"]) for row in debugged["failures"]} - {(2, None)} == {(2, 2)}
