"""The same loop on the debugger's tape, so that a failure can be replayed from any step."""

import gzip
import json
from collections import Counter

import agent
from desk import TOOLS, Desk
from openai import OpenAI

from forewarn.debugger import Case, Codec, Debugger, Replayable, debug_cases, tool_channel
from forewarn.runs import Step, labelled_by_reference, read_runs, write_runs


def _as_steps(message):
    return [Step(agent="assistant", content=message.get("content"), tool_calls=message.get("tool_calls"))]


def _rewritten(message, step):
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
        }
        for call in step.tool_calls
    ]
    return {"role": "assistant", "content": step.content, "tool_calls": calls}


class HelpDesk(Replayable):
    framework = "helpdesk"

    def __init__(self, tasks, upstream, model):
        # Each replay has a desk of its own, so every tool is safe to call again.
        super().__init__(
            lambda: None, lambda run: False, safe_tools=[tool["function"]["name"] for tool in TOOLS]
        )
        self._tasks, self._model = {task.request: task for task in tasks}, model
        self._client = OpenAI(base_url=upstream, api_key="none")

    def play(self, start, tape, seed):
        task = self._tasks[start]
        desk = Desk(task)
        tape.brief(agent.SYSTEM, TOOLS)

        def next_message(messages):
            def live(instruction):
                told = [*messages, {"role": "user", "content": instruction}] if instruction else messages
                reply = agent.ask(self._client, self._model, told, f"{seed}{task.id}/{len(messages)}")
                return reply.choices[0].message.model_dump(exclude_none=True)

            return tape.ask("assistant", Codec(_as_steps, _rewritten), live)

        def run_tool(call):
            # Outside the tape, since a restored call must change this desk too.
            name, result = call["function"]["name"], agent.use(desk, call["function"])
            codec = Codec(lambda text: [Step(agent=name, content=text, tool_call_id=call["id"])])
            return tape.ask(tool_channel(name, call["function"]["arguments"]), codec, lambda _: result)

        agent.work(task.request, next_message, run_tool)
        return desk.is_right


def by_reference(run, task):
    """The run, labelled at its first step that departs from the task's reference action."""
    return labelled_by_reference(
        run.model_copy(update={"meta": run.meta | {"expected_calls": [task.reference]}})
    )


def _labelled(tasks, played, folder):
    runs = {run.id: run for run in read_runs(folder / "recorded.jsonl")}
    return [by_reference(runs[own.run], task) for task, own in zip(tasks, played, strict=True)]


def _fault_counts(runs):
    return dict(Counter(run.label.fault or "safe" if run.label else "no label" for run in runs))


def write_labelled(tasks, played, folder):
    """The recording with step labels, on which a checker can be mined and tested."""
    write_runs(folder / "labelled.jsonl", runs := _labelled(tasks, played, folder))
    return _fault_counts(runs)


def write_sample(tasks, played, folder):
    """The labelled recording as Forewarn ships it, with nothing about when or where it was made."""
    runs = [
        run.model_copy(
            update={
                "id": f"helpdesk-{number}",
                "group": f"helpdesk-{number}",
                "domain": "helpdesk",
                "source": "helpdesk",
                "steps": [Step(**step.model_dump(exclude={"time", "reply_id"})) for step in run.steps],
                "meta": {key: run.meta[key] for key in ("system", "tools")},
            }
        )
        for number, run in enumerate(_labelled(tasks, played, folder))
    ]
    write_runs(plain := folder / "helpdesk.jsonl", runs)
    (folder / "helpdesk.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes(), mtime=0))
    return _fault_counts(runs)


def compare_labels(failed, upstream, model, auditor, folder):
    """The debugger's label for each failure, beside the step that the task's reference action gives."""
    team, counts, rows = HelpDesk(failed, upstream, model), Counter(), []
    cases = [
        Case(found.run, found) for found in (team.record(task.request, run_id=task.id) for task in failed)
    ]
    results = debug_cases(Debugger(auditor), cases, team, (), folder, auditor.version)
    for found, task in zip(results, failed, strict=True):
        reference, own = by_reference(found.run, task).label, found.label.step if found.is_verified else None
        verdict = (
            "no label"
            if own is None
            else "same"
            if own == reference.step
            else "earlier"
            if own < reference.step
            else "later"
        )
        counts[f"{reference.fault}: {verdict}"] += 1
        rows.append({"task": task.id, "reference": reference.step, "debugger": own, "calls": found.calls})
    return {"counts": dict(sorted(counts.items())), "failures": rows}
