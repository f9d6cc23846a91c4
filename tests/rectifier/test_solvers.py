import json

import psutil
import pytest
from helpers import write_lines
from servers import chat_reply, checking, wait_until

from forewarn import InputError, read_runs
from forewarn.live.attempts import attempts_of
from forewarn.teams.grading import is_solved
from forewarn.teams.problems import Problem, read_problems
from forewarn.teams.sandbox import Sandbox

HUMAN_EVAL = {
    "task_id": "H/0",
    "prompt": 'import math\n\ndef half(n):\n    """Half of n, rounded up."""\n',
    "entry_point": "half",
    "test": "def check(f):\n    assert f(3) == 2",
}
MBPP = {"task_id": 0, "text": "Double it.", "test_list": ["assert twice(2) == 4", "assert twice(0) == 0"]}


@pytest.mark.parametrize(
    ("record", "right", "wrong"),
    [
        (
            {"question": "q", "answer": "2 + 3\n#### 1,200"},
            "Answer: $1200.00\nThat took 3 steps.",
            "1200, so 12",
        ),
        ({"Body": "b", "Question": "q", "Answer": 0}, "The answer is 0.", "No idea"),
        ({"question": "q", "answer": 0.5}, r"\boxed{\frac{1}{2}}", r"\boxed{\frac{1}{0.5}}"),
        (
            {"problem": "q", "solution": r"So \boxed{\frac{\sqrt{2}}{2}}."},
            r"\boxed{1/\sqrt{2}}",
            r"\boxed{2}",
        ),
        ({"problem": "q", "answer": "x^2+1"}, "Answer: $1 + x^2$.", "Answer: x^2"),
        (
            {"question": "q", "options": ["A)1", "B)2"], "correct": "B"},
            "A is out.\n**Answer:** (B) 2",
            "B is out. Answer: A",
        ),
        ({"question": "q", "choices": [5, 6], "answer": 0}, r"\boxed{\text{A}}", "Answer: A good guess is B"),
        ({"question": "q", "choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "2"}, "B", "A"),
        (HUMAN_EVAL, "    return math.ceil(n / 2)", "    return n // 2"),
        (
            HUMAN_EVAL,
            "```python\ndef half(n):\n    return math.ceil(n / 2)\n```\n```\nhalf(1)\n```",
            "Sorry.",
        ),
        (MBPP, "```py\ndef twice(n):\n    return 2 * n\n```", "def twice(n):\n    return 4"),
    ],
)
def test_each_kind_of_task_is_read_and_graded(tmp_path, record, right, wrong):
    (problem,) = read_problems(write_lines(tmp_path / "tasks.jsonl", [record]))
    sandbox = Sandbox()
    assert (is_solved(problem, right, sandbox), is_solved(problem, wrong, sandbox)) == (True, False)
    assert "twice(0)" not in problem.text


@pytest.mark.parametrize(
    ("kind", "answer", "replies"),
    [
        (
            "number",
            "18",
            [
                r"Answer: \$18",
                r"Answer: \(\$18\) a day",
                "Answer:\n\\[\n18\n\\]",
                "Answer: 18\nThis answer is helpful.",
                "Not \\boxed{20}.\nAnswer: 18",
                "**Answer:**\n$$\n18\n$$",
                "Answer: 18 cm^2",
                r"\boxed{18 \text{ m}^{3}}",
                "\\boxed{18}\nThe answer is not 20, because it uses 3 eggs.",
                "Answer: 18\nThe solver's answer: 20",
                "The answer is 18.\nYour first answer is 20, which is wrong.",
                "The solver's answer is 18.\nIt took 3 steps.",
            ],
        ),
        ("number", "70000", [r"\boxed{70,\!000}", r"\boxed{70\,000}", r"\boxed{\$70{,}000}"]),
        ("number", "16", ["Answer: 4^2"]),
        (
            "choice",
            "B",
            ["Answer: The correct option is B", "Answer: I choose B", "The right choice is (B)."],
        ),
        ("choice", "B", ["Answer: B because y", r"Answer: \(B\)", "Answer: [B]", "Answer: b", "Answer: `B`"]),
    ],
)
def test_answers_are_found_as_models_write_them(kind, answer, replies):
    assert [reply for reply in replies if not is_solved(Problem("0", kind, "q", answer), reply)] == []


@pytest.mark.parametrize(
    "reply",
    [
        "```bash\npip x\n```\nThen: ```python\ndef half(n):\n    return (n + 1) // 2\n```\n"
        "```python\ndef test_it(): pass\n```",
        "1. So\n   ```python\n   from __future__ import annotations\n"
        "   def half(n):\n       return (n + 1) // 2\n   ```",
    ],
)
def test_code_is_found_as_models_write_it(tmp_path, reply):
    assert is_solved(*read_problems(write_lines(tmp_path / "tasks.jsonl", [HUMAN_EVAL])), reply, Sandbox())


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ([{"answer": 1}], "line 1.*needs a question"),
        ([{"question": "q", "choices": ["x"], "answer": "E"}], "no option's letter"),
        ([MBPP, MBPP], "used twice"),
        ([{"prompt": "p", "entry_point": "f"}], "'test' is missing"),
    ],
)
def test_a_bad_task_is_named(tmp_path, records, cause):
    with pytest.raises(InputError, match=cause):
        read_problems(write_lines(tmp_path / "tasks.jsonl", records))


@pytest.mark.parametrize(
    "program",
    [
        "while True: pass",
        "import time; time.sleep(60)",
        "bytearray(600 * 2**20)",
        "raise SystemExit(0)",
        "import os; os._exit(0)",
        "import os; os.environ['SECRET']",
        "input()",
    ],
)
@pytest.mark.slow
def test_code_that_breaks_a_limit_or_leaves_early_fails(program, monkeypatch):
    monkeypatch.setenv("SECRET", "key")
    sandbox = Sandbox(seconds=2, megabytes=300)
    assert not sandbox.passes(program) and sandbox.passes("bytearray(50 * 2**20)")


def test_the_codes_children_end_with_it(tmp_path):
    noted = tmp_path / "child"
    assert Sandbox().passes(
        f"import subprocess\nopen({str(noted)!r}, 'w').write(str(subprocess.Popen(['/bin/sleep', '99']).pid))"
    )
    child = int(noted.read_text())
    wait_until(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie", 10)


def team(body):
    """The solver errs until it gets feedback, and the others repeat the last answer that they heard."""
    if "input" in body or "The last line is a draft" in str(body):
        return checking(body)
    first, last = body["messages"][0]["content"], body["messages"][-1]["content"]
    if "should speak next" in first:
        return chat_reply('{"speaker": "solver"}' if "['solver'" in first else "The analyst, I think.")
    if "hopeless" in str(body) or ("You are the solver" in first and "Your draft" not in last):
        return chat_reply("BAD. Answer: 6")
    return chat_reply("BAD. Answer: 6" if "BAD" in last and "Your draft" not in last else "Answer: 5")


@pytest.fixture
def solving(checker, tmp_path):
    checker.answer = team
    write_lines(
        tmp_path / "tasks.jsonl", [{"question": text, "answer": 5} for text in ("2 + 3?", "hopeless")]
    )
    return ["rectify", "tasks.jsonl", "--model", "m", "--base-url", checker.url, "--turns", 2]


def test_the_gate_saves_one_task_and_gives_up_on_the_other(cli, solving, checker, tmp_path):
    assert "0 of 2 solved" in cli(*solving, "--mode", "none").out
    figures = json.loads(cli(*solving, "--json").out)
    assert (figures["success"], figures["restarts"], figures["runs_silenced"]) == (50, 1, 1)
    saved, silenced = read_runs(tmp_path / "rectified.jsonl")
    assert [(step.agent, step.content) for step in saved.steps] == [
        (name, "Answer: 5") for name in ("solver", "analyst", "decider")
    ]
    assert [attempt.outcome for attempt in attempts_of(saved)] == ["retry", "pass", "pass"]
    assert (silenced.steps, silenced.meta["ended"], len(attempts_of(silenced))) == (
        [],
        "too few survived",
        16,
    )
    checker.bodies.clear()
    assert json.loads(cli(*solving, "--json").out) == figures and not checker.bodies


def test_eval_compares_solvers_on_the_same_seeds(cli, solving, checker):
    served = ["--team-url", checker.url, "--checker-url", checker.url, "--embedding-url", checker.url]
    command = ["eval", "rectifier", "--tasks", "tasks.jsonl", "--team-model", "m", "--checker", "m", *served]
    result = json.loads(cli(*command, "--turns", 2, "--arm", "indicators", "--json").out)
    assert (result["success_ungated"], result["success_gated"], result["simulated"]) == (0, 50, False)
    assert list(result["arms"]) == ["ungated", "indicators", "blind_retry"]
    assert result["arms"]["blind_retry"]["rejection_rate"] == 0 < result["arms"]["blind_retry"]["retry_depth"]


def test_each_arm_is_set_against_its_best_first_draft(cli, solving, checker):
    served = ["--team-url", checker.url, "--checker-url", checker.url, "--embedding-url", checker.url]
    command = ["eval", "rectifier", "--tasks", "tasks.jsonl", "--team-model", "m", "--checker", "m", *served]
    command += ["--turns", 2, "--arm", "votes"]

    def stubborn(body):
        """The analyst is right, and the decider follows the solver."""
        return (
            chat_reply("Answer: 5")
            if "You are the analyst" in str(body["messages"][0] if "messages" in body else "")
            else team(body)
        )

    checker.answer = stubborn
    arms = json.loads(cli(*command, "--json").out)["arms"]
    told = {
        name: [arm["collaboration"][key] for key in ("best_proposal", "kept", "lost")]
        for name, arm in arms.items()
    }
    assert told["ungated"] == told["majority_vote"] == [100, 0, 100] and told["indicators"][1] >= 50
    assert "Best first proposal" in cli(*command).out


def test_a_dead_server_ends_the_job_and_an_overflow_only_its_task(cli, solving, checker, caplog):
    checker.answer = lambda body: (401, {"error": {"message": "no entry"}})
    assert "no entry" in cli(*solving, code=2).err and "Traceback" not in caplog.text
    checker.answer = lambda body: (400, {}) if "is a draft" in str(body) else team(body)
    assert "could be checked" in cli(*solving, "--cache", "other.sqlite", code=2).err
    overflow = (400, {"error": {"message": "over the maximum context length"}})
    checker.answer = lambda body: overflow if "hopeless" in str(body) else team(body)
    assert "1 of 2 solved, 0 not graded, 1 too long" in cli(*solving).out


def test_flags_apply_to_a_gate_from_a_file_and_its_checks_are_saved(cli, solving, checker, tmp_path):
    (tmp_path / "gate.yaml").write_text(f"model: judge\nbase_url: {checker.url}\nretries: 0\nrestarts: 0\n")
    command = [*solving, "--gate", "gate.yaml", "--retries", 3, "--options", '{"top_p": 0.5}', "--json"]
    figures = json.loads(cli(*command).out)
    assert (len(figures["messages_by_retries"]), figures["restarts"]) == (4, 0)
    assert {body["top_p"] for body in checker.bodies if body["model"] == "judge"} == {0.5}
    checker.bodies.clear()
    assert json.loads(cli(*command).out) == figures and not checker.bodies


def test_a_cascade_says_that_its_auditor_was_down(cli, solving, checker):
    checker.answer = lambda body: (401, {"error": {"message": "no entry"}}) if "steps" in body else team(body)
    result = cli(*solving, "--mode", "cascade", "--auditor", checker.url.removesuffix("/v1"))
    assert "could not screen 19 of 19 drafts" in result.err and "1 of 2 solved" in result.out


def test_replies_that_were_cut_are_counted_and_a_team_that_never_spoke_is_an_error(cli, solving, checker):
    checker.answer = lambda body: chat_reply("Answer: 5", finish="length")
    result = cli(*solving, "--mode", "none", "--json")
    assert json.loads(result.out)["cut_replies"] == 6 and "--max-answer-tokens" in result.err
    checker.answer = lambda body: chat_reply("<think>Let me see", finish="length")
    assert "before they said a word" in cli(*solving, "--mode", "none", "--cache", "new.sqlite", code=2).err


def test_generated_code_runs_only_when_asked(cli, solving, checker, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')\ndef twice(n):\n    return 2 * n"
    checker.answer = lambda body: chat_reply(f"```python\n{code}\n```")
    write_lines(tmp_path / "tasks.jsonl", [MBPP])
    assert "1 not graded" in cli(*solving, "--mode", "none").out and not (tmp_path / "ran").exists()
    assert (
        "1 of 1 solved" in cli(*solving, "--mode", "none", "--run-code").out and (tmp_path / "ran").exists()
    )
