"""data_prep/public_runs, on made-up repositories in the layouts of the five sources."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import pytest
from grading import final_number, majority_is_right
from helpers import ROOT, transcript
from sources import SOURCES

from forewarn import read_runs

# What only the grader knows. DyLAN's reference has to be a number.
REFERENCE = "86421"


def intercode_log(number, turns, rewards, thoughts="thoughts"):
    said, actions, seen = zip(*turns, strict=True)
    history = {thoughts: said, "actions": actions, "observations": seen, "rewards": rewards}
    return {
        "task_id": number,
        "query": f"Count the kites in shed {number}.",
        "turn_history": history | {"valid_action": [True] * len(turns)},
        "summary": {"max_reward": max(rewards), "gold": REFERENCE},
    }


def intercode_files():
    count = ("Count them.", "execute[SELECT 3]", "[(3,)]")
    submit = ("Done.", "submit", REFERENCE)
    broken = [
        ("Try.", "execute[SELEC]", "Error executing query"),
        ("Hm.", "ponder", "Not an action"),
        ("EXCEEDED MAX TURNS: submit", "submit", ""),
    ]
    react = {
        "0": intercode_log(0, [count, submit], [0, 1]),
        "1": intercode_log(1, broken, [0, 0, 0]),
        "2": intercode_log(2, [count, count], [1, 0]),
    }
    plan = [("List them.", "ls", "k" * 1500), ("Check.", "All good", "No bash code was found")]
    return {
        "data/results/sql/gpt-3.5/ic_sql_react_10_turns.json": react,
        "data/results/sql/gpt-3.5/ic_sql_multiturn_gpt-3.5_10_turns.json": react,
        "data/results/bash/gpt-3.5/ic_bash_plan_solve_fs_1.json": {
            "logs": {"0": intercode_log(0, plan, [0, 0.5], "steps")}
        },
    }


def fireact_files():
    chat = [
        "Who keeps the kites?",
        "Thought: Look it up.\nAction: search[kite keeper]",
        "Observation: Mira does.",
        "Thought: Found.\nAction: finish[Mira]",
        f"Observation: Episode finished, the answer was {REFERENCE}",
    ]
    text = (
        "### Instruction:\nWho keeps the kites?\n\n### Response:\n"
        "Action 1: think[Guess.]\nAction 2: click[shed]\nObservation 2: Invalid action\n"
        f"Action 3: wander off\nObservation 3: Lost\nAction 4: finish[Tom]\nObservation 4: {REFERENCE}"
    )
    return {
        "trajs/dev_gpt-3.5-turbo.json": {
            "7": {"traj": [{"content": line} for line in chat], "em": True, "f1": 1, "gt": "Mira"}
        },
        "trajs/dev_llama-2-7b.json": {
            "7": {"traj": text, "em": False, "f1": 0, "gt": REFERENCE},
            "8": {"traj": text, "em": False, "f1": 0.5, "gt": "Tom Reed"},
        },
    }


def debate(*agents):
    """Each agent's chat, from its answers. A later prompt quotes the others' first answers."""
    chats = []
    for place, answers in enumerate(agents):
        others = [other[0] for index, other in enumerate(agents) if index != place]
        quoted = "".join(f"One agent solution: ```{text}```\n\n" for text in others) + "Using the reasoning"
        chats.append([{"role": "system", "content": "Debate."}])
        for turn, answer in enumerate(answers):
            chats[-1].append({"role": "user", "content": quoted if turn else "Solve it."})
            chats[-1].append({"role": "assistant", "content": answer})
    return chats


def dylan_files():
    half, four = r"So \boxed{\frac{1}{2}}", "The answer is 4."
    debates = {
        "Halve 1.": [debate([four, half], [half, half], [half, half], ["No idea"]), "0.5"],
        "Add the kites.": [debate([four], [four], [four]), REFERENCE],
        "Name the curve.": [debate([four], [four], [four]), "x^2"],
        "Split the vote.": [debate([four], [four], [half], [half]), "4"],
        "Lose two agents.": [debate([four, four], [four, four]), "4"],
    }
    prompt = "Problem: An example.\nAnswer: 1\nPlease solve the problem below.\nProblem: {}\nAnswer:"
    return {
        "exp/MATH/CoT/algebra.json": {prompt.format(task): log for task, log in debates.items()},
        "exp/MATH/CoT/geometry.json": "",
    }


def processbench_files():
    solution = {"problem": "halve  1.", "steps": ["One.", "A half."], "generator": "m"}
    return {
        f"data/ProcessBench/{part}.json": [
            solution | {"id": f"{part}-0", "label": label, "final_answer_correct": True}
        ]
        for part, label in {"gsm8k": 0, "math": -1, "olympiadbench": 1, "omnimath": 0}.items()
    }


def swe_files(numbers=range(7)):
    """The last run has no report."""
    messages = [
        "Fix bugs.",
        "<pr_description>\nKites fall.</pr_description> One command a turn.",
        "Test it.\n```bash\npytest\n```",
        "<returncode>1</returncode>",
        "No command.",
        "Give one command.",
        "Done.\n```bash\necho SUBMIT\n```",
        f"diff {REFERENCE}",
    ]
    trajectory = {"messages": [{"content": text} for text in messages]}
    files = {f"swebench_results/r/trajs/kite-{n}/kite-{n}.traj.json": trajectory for n in numbers}
    reports = {f"swebench_results/r/logs/kite-{n}/report.json": {"resolved": n == 0} for n in numbers[:-1]}
    return files | reports


FILES = {
    "intercode": intercode_files(),
    "fireact": fireact_files(),
    "dylan": dylan_files(),
    "processbench": processbench_files(),
    "swe-bench": swe_files(),
}


def git(folder, *words):
    alone = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    alone |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com", *words]
    return subprocess.run(command, env=alone, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Put a set's files in the mirror, and pin their commit."""

    def call(name, files=None):
        source = SOURCES[name]
        folder = tmp_path / "mirror" / source.repository
        files = {source.licence: f"The licence of {name}.\n"} | (FILES[name] if files is None else files)
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(content if isinstance(content, str) else json.dumps(content))
        git(folder, "init")
        git(folder, "add", ".")
        git(folder, "commit", "-m", "Add results")
        monkeypatch.setitem(SOURCES, name, replace(source, commit=git(folder, "rev-parse", "HEAD")))
        return folder

    return call


@pytest.fixture
def prepare(cli):
    script = "data_prep/public_runs/__main__.py"
    return lambda *words, code=0: cli(script, "--out", "data", "--mirror", "mirror", *words, code=code)


@pytest.fixture
def converted(publish, prepare):
    def call(name):
        publish(name)
        prepare(name)
        return read_runs(f"data/{name}/runs.jsonl.gz")

    return call


@pytest.fixture
def refusal(prepare):
    def call(*words):
        last = prepare(*words, code=2).err.splitlines()[-1]
        assert last.startswith("error: ")
        return last

    return call


def test_every_set_is_written_with_its_licence_and_no_reference_reaches_an_auditor(
    publish, prepare, tmp_path
):
    for name in SOURCES:
        publish(name)
    warnings = prepare().err
    for name in FILES:
        assert (tmp_path / "data" / name / "LICENSE").read_text() == f"The licence of {name}.\n"
        runs = read_runs(tmp_path / "data" / name / "runs.jsonl.gz")
        assert {run.source for run in runs} == {name} and not any(run.label_problem() for run in runs)
        assert not any(REFERENCE in run.model_dump_json(exclude={"answer", "id", "group"}) for run in runs)
    assert "left out kite-6" in warnings and "left out exp/MATH/CoT/geometry.json" in warnings


def test_intercode(converted):
    planned, right, broken = converted("intercode")
    assert [run.outcome for run in (planned, right, broken)] == ["failure", "success", "failure"]
    assert right.id == "intercode/ic_sql_react_10_turns/0" and right.group == planned.group != broken.group
    assert transcript(right) == [
        ("assistant", 'Count them. sql(command="SELECT 3")'),
        ("sql", "[(3,)]"),
        ("assistant", "Done. submit()"),
    ]
    assert broken.steps[1].error
    assert transcript(broken)[2:] == [("assistant", "Hm.\nponder"), ("environment", "Not an action")]
    assert transcript(planned) == [
        ("planner", "List them."),
        ("assistant", 'bash(command="ls")'),
        ("bash", "k" * 1000),
        ("planner", "Check."),
        ("assistant", "All good"),
        ("environment", "No bash code was found"),
    ]


def test_fireact(converted):
    right, wrong = converted("fireact")
    assert (right.outcome, wrong.outcome, wrong.answer) == ("success", "failure", REFERENCE)
    assert right.group == wrong.group and wrong.meta["model"] == "fireact-llama-2-7b"
    assert transcript(right) == [
        ("assistant", 'Look it up. search(query="kite keeper")'),
        ("search", "Mira does."),
        ("assistant", "Found.\nFinal answer: Mira"),
    ]
    assert wrong.steps[1].error
    assert transcript(wrong) == [
        ("assistant", 'Guess. click(target="shed")'),
        ("click", "Invalid action"),
        ("assistant", "wander off"),
        ("environment", "Lost"),
        ("assistant", "Final answer: Tom"),
    ]


def test_dylan(converted):
    wrong, right = sorted(converted("dylan"), key=lambda run: run.task)
    assert (wrong.task, wrong.outcome, wrong.answer) == ("Add the kites.", "failure", REFERENCE)
    assert (right.task, right.outcome) == ("Halve 1.", "success")
    assert [step.agent for step in right.steps] == [f"agent_{place}" for place in (1, 2, 3, 4, 1, 2, 3)]
    assert right.meta["step_answer_is_right"] == [False, True, True, None, True, True, True]
    assert right.group == converted("processbench")[0].group


@pytest.mark.parametrize(
    ("text", "right"),
    [
        (r"First \boxed{1}, then \boxed{\dfrac13}", True),
        ("The answer is 1/3. I hope that helps.", True),
        ("There are 1,200 kites.", False),
        ("So x = 0.333", None),
        ("The share is 100/3%.", None),
        ("No idea", None),
    ],
)
def test_only_clear_answers_are_graded(text, right):
    assert majority_is_right([final_number(text)], Fraction(1, 3)) is right


def test_processbench(converted):
    assert [(run.domain, run.true_step, run.outcome) for run in converted("processbench")] == [
        ("processbench-math", -1, "success"),
        ("processbench-olympiadbench", 1, "failure"),
        ("processbench-omnimath", 0, "failure"),
    ]


def test_swe_bench(converted):
    first, *rest = converted("swe-bench")
    assert first.outcome == "success" and [run.outcome for run in rest] == ["failure"] * 5
    assert (first.task, first.meta["system"]) == ("Kites fall.", "Fix bugs. One command a turn.")
    assert first.steps[1].error
    assert transcript(first) == [
        ("assistant", 'Test it. bash(command="pytest")'),
        ("bash", "<returncode>1</returncode>"),
        ("assistant", "No command."),
        ("environment", "Give one command."),
        ("assistant", 'Done. bash(command="echo SUBMIT")'),
    ]


def test_the_flag_keeps_the_published_tasks_and_checks_their_count(publish, prepare):
    # The hashes of kite-6 and kite-11 are multiples of 5.
    publish("swe-bench", swe_files([0, 1, 2, 6, 11, 99]))
    prepare("swe-bench")
    assert len(read_runs("data/swe-bench/runs.jsonl.gz")) == 5
    warnings = prepare("swe-bench", "--published-tasks").err
    kept = [run.group for run in read_runs("data/swe-bench/runs.jsonl.gz")]
    assert kept == [f"swe/kite-{n}" for n in range(3)]
    assert "has 3 runs, but the published figures use 401" in warnings


def test_only_the_pinned_commit_is_fetched_and_a_second_run_reuses_it(publish, prepare, tmp_path):
    publish("fireact", {"trajs/dev_llama-2-7b.json": {}})
    folder = publish("fireact")
    git(folder, "rm", "-r", "trajs")
    git(folder, "commit", "-m", "Remove results")
    prepare("fireact")
    (clone,) = tmp_path.glob("data/.clones/anchen*")
    assert git(clone, "--git-dir=.", "rev-list", "--all") == SOURCES["fireact"].commit
    output = tmp_path / "data/fireact/runs.jsonl.gz"
    first = output.read_bytes()
    output.unlink()
    shutil.rmtree(tmp_path / "mirror")
    prepare("fireact")
    assert output.read_bytes() == first


def test_a_failed_fetch_says_why_and_can_be_repeated(publish, prepare, refusal, monkeypatch, tmp_path):
    assert "mirror/SALT-NLP/DyLAN" in refusal("dylan")
    publish("dylan")
    with monkeypatch.context() as patch:
        patch.setitem(SOURCES, "dylan", replace(SOURCES["dylan"], commit="1" * 40))
        message = refusal("dylan")
    assert "cannot fetch SALT-NLP/DyLAN at 111111111111" in message and "not our ref" in message
    assert not (tmp_path / "data/dylan").exists()
    prepare("dylan")


def test_a_missing_git_is_named(refusal, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "git is not installed" in refusal("dylan")


@pytest.mark.parametrize(
    ("name", "files", "cause"),
    [
        ("dylan", {}, "dylan: found no runs"),
        ("processbench", {"data/ProcessBench/math.json": []}, "has no data/ProcessBench/olympiadbench.json"),
        ("fireact", {"trajs/llama-2-7b.json": {"0": {}}}, "trajs/llama-2-7b.json of anchen1011/FireAct"),
    ],
)
def test_a_source_without_its_runs_is_refused(publish, refusal, tmp_path, name, files, cause):
    publish(name, files)
    assert cause in refusal(name) and not (tmp_path / "data" / name).exists()


def test_a_file_that_the_clone_lost_is_not_passed_over(publish, prepare, refusal, tmp_path):
    report = "swebench_results/r/logs/kite-0/report.json"
    blob = git(publish("swe-bench"), "rev-parse", f"HEAD:{report}")
    prepare("swe-bench")
    (lost,) = tmp_path.glob(f"data/.clones/*/objects/{blob[:2]}/{blob[2:]}")
    lost.unlink()
    assert f"cannot read {report}" in refusal("swe-bench")
    assert len(read_runs("data/swe-bench/runs.jsonl.gz")) == 6


def test_the_folder_runs_as_a_script_and_refuses_an_unknown_name(tmp_path):
    words = ["--out", tmp_path / "data", "--mirror", tmp_path, "dylan", "bob"]
    done = subprocess.run(
        [sys.executable, ROOT / "data_prep/public_runs", *words], capture_output=True, text=True
    )
    assert done.returncode == 2 and not (tmp_path / "data").exists()
    assert done.stderr == f"error: unknown data set bob; choose from {', '.join(SOURCES)}\n"
