import random
from itertools import product

import pytest
from helpers import shared
from library import call, result, says

from forewarn import Run, read_runs, write_runs
from forewarn.labelling import grouping
from forewarn.labelling.grouping import grouped
from forewarn.labelling.splits import SPLITS, by_task, read_splits

PEOPLE, TOPICS = "Maya Omar Lena Ravi Nora Felix".split(), "printer invoice laptop wifi phone".split()
OPENINGS = ("Hello, I have a problem with an order.", "Good morning, can I send something back?", "Help!")


def tasks(runs):
    return {frozenset(run.id for run in own) for own in by_task(grouped(runs)).values()}


def chat(task, wording):
    ids = {"customer": f"c{task}x", "order": f"W{task}001", "item": f"SKU{task}"}
    steps = [
        says("Which order?"),
        says(f"It is {ids['order']}, from {ids['customer']}. The {TOPICS[task % 5]} is broken.", "user"),
        call("refund", "1", account="acct1", region="eu1", till="t1", **ids),
    ]
    return Run(id=f"{task}-{wording}", task=f"{OPENINGS[wording]} Ref {task}.", steps=steps)


def ticket(person, topic, wording="Close {}'s {} ticket."):
    steps = [
        call("find_tickets", "1", customer=person),
        result("find_tickets", [{"topic": own, "id": f"T{at}"} for at, own in enumerate(TOPICS)], "1"),
        call("close_ticket", "2", id=f"T{TOPICS.index(topic)}"),
    ]
    return Run(id=(task := wording.format(person, topic)), task=task, steps=steps)


def test_chats_about_the_same_records_are_one_task_in_any_order():
    runs = [chat(task, wording) for task in range(20) for wording in range(3)]
    expected = {frozenset(f"{task}-{wording}" for wording in range(3)) for task in range(20)}
    assert tasks(runs) == expected
    shuffled = random.Random(0).sample(runs, len(runs))
    assert {run.id: run.group for run in grouped(shuffled)} == {run.id: run.group for run in grouped(runs)}


def test_tasks_from_one_template_stay_apart_though_their_ids_recur():
    runs = [ticket(*values) for values in product(PEOPLE, TOPICS)]
    assert grouped(runs) == runs
    again = ticket("Maya", "printer", "Could you close the {1} ticket from {0}, please?")
    assert [own for own in tasks([*runs, again]) if len(own) > 1] == [{runs[0].id, again.id}]


@pytest.mark.parametrize("length", [50, 2000, 20_000])
def test_a_long_preamble_does_not_make_tasks_one(length):
    preamble = " ".join("".join(letters) for letters in product("bcfghjklpq", repeat=5))[: 6 * length]
    runs = [Run(id=topic, task=f"{preamble} write about the {topic}", steps=[]) for topic in TOPICS]
    assert len(tasks(runs)) == len(TOPICS)


def test_a_group_or_a_split_that_was_given_stands():
    for given in ({"group": "mine"}, {"split": "test"}):
        runs = [chat(0, 0).model_copy(update=given), chat(0, 1), *(chat(task, 0) for task in range(1, 9))]
        assert grouped(runs) == runs


def test_the_comparisons_grow_in_step_with_the_runs():
    sets = [("same", "words", f"w{number % 7}") for number in range(3000)]
    assert sum(1 for _ in grouping._Likeness(sets).pairs()) < 15 * len(sets)


def test_data_split_keeps_a_found_task_together(cli, tmp_path):
    write_runs(tmp_path / "runs.jsonl", [chat(task, wording) for task in range(20) for wording in range(3)])
    assert "60 opening requests, of 20 tasks" in cli("data", "split", "runs.jsonl", "-o", "data").err
    splits = read_splits(tmp_path / "data")
    assert [len({run.id.split("-")[0] for run in splits[name]}) for name in SPLITS] == [11, 1, 4, 4]
    assert len({run.group for run in splits["test"]}) == 4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::forewarn.runs.LabelWarning")
@pytest.mark.parametrize(("name", "least", "most"), [("tau2", 0.8, 1.5), ("workbench", 0.8, 1)])
def test_about_as_many_tasks_are_found_as_a_benchmark_has(name, least, most):
    runs = read_runs(shared(name))
    found = by_task(grouped(run.model_copy(update={"group": None}) for run in runs))
    assert least <= len(found) / len(by_task(runs)) <= most
