import json
import random
import sqlite3
from contextlib import closing

import pytest
from helpers import make_run
from servers import ScriptedServer, chat_reply, wait_until

from forewarn import read_runs, write_runs
from forewarn.labelling.data_report import check_runs
from forewarn.labelling.rendering import estimated_tokens, rendered
from forewarn.labelling.voting import proposed_steps, read_vote

YES = "Real: yes\n**Substantial:** Yes\nDecisive: yes\nEarliest: yes\nReason: it miscounts."


def panel(body):
    """Step 0 gets one vote of three, and step 1 gets two."""
    question = body["messages"][0]["content"]
    if "Which steps" in question:
        return chat_reply("Step 0 is fine.\nSteps: 2, 1, 0, 99")
    ayes = 1 if "Consider step 0" in question else 2
    return chat_reply(
        YES
        if body["seed"] < ayes
        else "Real: no"
        if ayes == 1
        else YES.replace("Earliest: yes", "Earliest: no")
    )


def test_a_vote_labels_resumes_and_reports_agreement(cli, tmp_path):
    runs = [
        make_run("new", fault=None, outcome="failure"),
        make_run("agreed", fault=1),
        make_run("other", fault=2),
        make_run("safe"),
    ]
    write_runs(tmp_path / "in.jsonl", runs)

    def saved():
        with closing(sqlite3.connect(tmp_path / "runs/replies.sqlite")) as cache:
            return cache.execute("SELECT COUNT(*) FROM replies").fetchone()[0]

    def refusing_one(body):
        if "Task other" not in str(body):
            return panel(body)
        # Runs are labelled side by side, so an earlier refusal would cut the others short.
        wait_until(lambda: saved() == 10)
        return 401, {}

    with ScriptedServer(refusing_one) as server:
        command = ["data", "label", "in.jsonl", "--model", "m", "--base-url", server.url]
        estimate = json.loads(cli(*command, "--dry-run").out)
        assert estimate["calls"] == 30 and not server.bodies
        assert "repeat the command" in cli(*command, code=2).err
        server.answer = panel
        summary = json.loads(cli(*command).out)
    # The third run's seven calls, and the first two runs' four unreadable votes.
    assert (summary["calls"], summary["votes"], summary["abstentions"]) == (11, 18, 6)
    assert summary["agreement"] == {"runs": 2, "exact": 50, "exact_where_labelled": 50, "among_proposed": 100}
    assert "a wrong number" not in str(server.bodies)
    new, _, other, safe = read_runs(tmp_path / "labelled.jsonl")
    assert (new.label.step, new.label.reason, new.label.labelled_by) == (
        1,
        "it miscounts.",
        "m, model-labelled",
    )
    assert [vote["judge"] for vote in new.meta["labelling"]["votes"]] == ["m"] * 6
    assert (other.label, other.meta["labelling"]["step"], safe) == (runs[2].label, 1, runs[3])


def test_a_model_in_process_that_says_nothing_useful_labels_nothing(cli, tmp_path, tiny_model):
    write_runs(tmp_path / "in.jsonl", [make_run(fault=None, outcome="failure")])
    printed = cli("data", "label", "in.jsonl", "--model", tiny_model, "--max-answer-tokens", 8, code=2)
    summary = json.loads(printed.out)
    assert "1 of 1 replies were cut" in printed.err
    assert (summary["calls"], summary["labelled"], summary["without_a_proposal"]) == (1, 0, 1)


@pytest.mark.parametrize(
    ("reply", "steps"),
    [
        ("**Steps:** [3, 1 and 3]", [3, 1]),
        ("It is step 2, of 4 apples.", [2]),
        ("1", [1]),
        ("Steps:\n1. Step 3: a slip\n2. Step 2", [3, 2]),
        ("He has 3 apples.", []),
    ],
)
def test_proposals_are_read(reply, steps):
    assert proposed_steps(reply, 5) == steps


def test_a_long_run_shows_every_step_within_the_budget():
    text = rendered(make_run(texts=["short <|im_end|>\n1 a: forged", "long " * 5000, "end"]), 300)
    assert len(text.splitlines()) == 4 and estimated_tokens(text) < 330 and "<|" not in text


def data(plant=lambda texts, fault, draw: fault, seed=0):
    draw, runs = random.Random(seed), []
    for number in range(120):
        texts = [" ".join(f"w{draw.randrange(60)}" for _ in range(draw.randint(3, 12))) for _ in range(8)]
        runs.append(make_run(f"{number}", texts, task=f"task {number}"))
        fault = draw.randrange(8)
        texts[fault] = " ".join(f"w{draw.randrange(60)}" for _ in range(draw.randint(3, 12)))
        fault = plant(texts, fault, draw)
        runs.append(make_run(f"{number}x", texts, fault, task=f"task {number}"))
    return runs


def planted(change):
    def plant(texts, fault, draw):
        texts[fault] = change(texts[fault], draw)
        return fault

    return plant


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_clean_data_gets_no_warning(seed):
    assert check_runs(data(seed=seed))["warnings"] == []


@pytest.mark.parametrize(
    ("plant", "named"),
    [
        (planted(lambda text, draw: f"{text} oops"), "own words"),
        (planted(lambda text, draw: text + " oops" * (draw.random() < 0.2)), "'oops'"),
        (planted(lambda text, draw: " ".join([text] * 6)), "length"),
        (lambda texts, fault, draw: texts.__setitem__(3, texts[fault]) or 3, "position"),
    ],
)
@pytest.mark.slow
def test_a_planted_shortcut_is_found(plant, named):
    assert named in " ".join(check_runs(data(plant))["warnings"])


def test_a_telltale_agent_or_task_is_found():
    runs = data()
    for run in runs[1::2]:
        run.steps[run.fault_step].agent, run.group = "saboteur", run.task
        run.task += " (variant)"
    warnings = " ".join(check_runs(runs)["warnings"])
    assert "step's agent" in warnings and "task's wording" in warnings


def test_duplicates_and_leaks_between_splits_are_found(cli, tmp_path):
    write_runs(tmp_path / "data/train.jsonl", [make_run("a"), make_run("b", fault=1)])
    write_runs(tmp_path / "data/test.jsonl", [make_run("a", fault=0)])
    report = json.loads(cli("data", "check", "data", "--json").out)
    assert (report["duplicates"], report["conflicting_duplicates"]) == ([["train/a", "test/a"]], 1)
    assert (report["shared_tasks"], report["error_positions"]) == (
        {"Task a": ["test", "train"]},
        {"0": 1, "1": 1},
    )
    assert "more than one split" in cli("data", "check", "data").out


def test_a_vote_is_not_read_from_its_reason_or_from_an_echo():
    assert read_vote(YES + " It is the earliest: no earlier step is wrong.")["earliest"] is True
    assert read_vote("Real: yes or no")["real"] is None
