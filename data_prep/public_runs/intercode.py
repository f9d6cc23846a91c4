"""InterCode's runs of GPT-3.5 on SQL and shell tasks."""

import json
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from building import Record, add_call, add_message, digest, make_run, tool
from clones import Clone

_SUBMIT = tool("submit", "The previous observation is the answer.")


def files(clone: Clone) -> list[str]:
    """Only ReAct and plan-and-solve: in the other logs the grader stops the run at the first right answer."""
    return clone.find("data/results", r"(sql|bash)_(react_10_turns|plan_solve)(_fs_\d)?\.json$")


def runs_in(clone: Clone, path: str) -> Iterator[Record]:
    logs, language, planned = json.loads(clone.read(path)), path.split("/")[2], "plan_solve" in path
    execute = tool(language, f"Executes {language} code.", command="The code.")
    for log in logs.get("logs", logs).values():
        if not (steps := _steps(log["turn_history"], language, planned)):
            continue
        reward = log["turn_history"]["rewards"][-1]
        # A run that had the right answer and then moved on has no clear outcome.
        if (reward == 1) != (log["summary"]["max_reward"] == 1):
            continue
        yield make_run(
            f"intercode/{PurePosixPath(path).stem}/{log['task_id']}",
            group=f"intercode/{digest(log['query'])}",
            domain=f"intercode-{language}",
            task=log["query"],
            steps=steps,
            success=reward == 1,
            tools=[execute] if planned else [execute, _SUBMIT],
            model="gpt-3.5-turbo",
            reward=reward,
        )


def _steps(turns: Record, language: str, planned: bool) -> list[Record]:
    steps: list[Record] = []
    thoughts = turns["steps" if planned else "thoughts"]
    for thought, action, seen, valid in zip(
        thoughts, turns["actions"], turns["observations"], turns["valid_action"], strict=False
    ):
        if thought.startswith("EXCEEDED MAX TURNS"):  # the harness wrote this, not the agent
            break
        if planned:
            add_message(steps, thought, "planner")
        said = "" if planned else thought
        command = re.fullmatch(r"execute\[(.*)\]", action.strip(), re.S)
        if action.strip() == "submit":
            add_call(steps, said, "submit", {})
        elif command or (planned and not re.match(r"No \w+ code was found", seen)):
            arguments = {"command": command[1] if command else action}
            failed = not valid or seen.startswith("Error executing")
            add_call(steps, said, language, arguments, seen[:1000] if planned else seen, failed)
        else:
            add_message(steps, action if planned else f"{thought}\n{action}")
            add_message(steps, seen, "environment")
    return steps
