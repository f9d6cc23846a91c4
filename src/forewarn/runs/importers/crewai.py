"""CrewAI's JSON log, which holds each task's output and no tool call. Each kickoff is appended to it."""

from forewarn.runs.importers.origin import Origin, Record
from forewarn.runs.schema import Run, Step

FIELDS = ("timestamp", "task", "agent", "status")


def convert(record: Record, origin: Origin) -> list[Run]:
    runs, first = list[Run](), record["records"][0]
    for line in record["records"]:
        key = "task" if first.get("task_name") in (None, "", "None") else "task_name"
        if not runs or (line.get(key), line["status"]) == (first[key], "started"):
            runs.append(Run(id=f"{origin.default_id}-{len(runs)}", task="", steps=[], source="crewai"))
        if line["task"] not in (run := runs[-1]).task:
            run.task = f"{run.task}\n{line['task']}".strip()
        if "output" in line:
            run.steps.append(Step(agent=line["agent"].strip(), content=line["output"]))
    return runs
