"""The processor time that an agent's step costs through each interface but the proxy, in milliseconds.

    python eval/interface_speed.py --model runs/learned/auditor --runs runs/learned/test.jsonl

The runs go on side by side, a step at a time. Over HTTP, only the server's time counts.
"""

import json
import re
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import httpx

from forewarn import Auditor, Run, read_runs
from forewarn.cli import run_script
from forewarn.cli.options import option
from forewarn.runs.briefing import Briefing, as_read
from forewarn.service.processes import listening

Moments = Sequence[tuple[Run, int]]
GUARDRAIL = "/beta/litellm_basic_guardrail_api"


def moments(runs: Sequence[Run], count: int) -> Moments:
    """The runs whose agent takes the step with this number."""
    return [(run, count) for run in runs if count < len(run.steps) and not run.input_steps()[count]]


def messages_of(run: Run) -> Iterator[dict[str, Any]]:
    yield {"role": "system", "content": Briefing.of(run).system}
    yield {"role": "user", "content": run.task}
    for step, is_input in zip(run.steps, run.input_steps(), strict=True):
        calls = [
            {"id": call.id, "function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
            for call in step.tool_calls
        ]
        role = "tool" if step.tool_call_id else "user" if is_input else "assistant"
        fields = {"content": step.content, "tool_calls": calls, "tool_call_id": step.tool_call_id}
        yield {"role": role} | {key: value for key, value in fields.items() if value}


def audit_calls(run: Run, count: int) -> Iterator[tuple[str, Any]]:
    steps = [as_read(step).model_dump(exclude_defaults=True) for step in run.steps[: count + 1]]
    yield "/v1/audit", {"task": run.task, "steps": steps} | Briefing.of(run).meta


def guardrail_calls(run: Run, count: int) -> Iterator[tuple[str, Any]]:
    *before, reply = list(messages_of(run))[: count + 3]
    call = {"litellm_call_id": f"{run.id} {count}", "tools": Briefing.of(run).tools}
    yield GUARDRAIL, call | {"input_type": "request", "structured_messages": before}
    said = {"texts": [reply.get("content", "")], "tool_calls": reply.get("tool_calls")}
    yield GUARDRAIL, call | {"input_type": "response"} | said


def trace_calls(run: Run, count: int) -> Iterator[tuple[str, Any]]:
    *before, reply = list(messages_of(run))[: count + 3]
    values = {
        "input.messages": before,
        "output.messages": [reply],
        "tool.definitions": Briefing.of(run).tools,
    }
    texts = {key: json.dumps(value) for key, value in values.items()} | {"operation.name": "chat"}
    span = {
        "traceId": f"{abs(hash(run.id)):032x}",
        "spanId": f"{count + 2:016x}",
        "parentSpanId": f"{1:016x}",
        "name": "chat",
        "startTimeUnixNano": str((1_800_000_000 + 2 * count) * 10**9),
        "endTimeUnixNano": str((1_800_000_001 + 2 * count) * 10**9),
        "attributes": [
            {"key": f"gen_ai.{key}", "value": {"stringValue": text}} for key, text in texts.items()
        ],
    }
    yield "/v1/traces", {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def over_http(model: str, rounds: Sequence[Moments], calls: Callable[..., Any]) -> float:
    with listening("serve", "--model", model) as (port, server), httpx.Client(timeout=60) as client:
        url, sent, before = f"http://127.0.0.1:{port}", 0, sum(server.cpu_times()[:2])
        for own in rounds:
            for path, body in (call for moment in own for call in calls(*moment)):
                client.post(url + path, json=body).raise_for_status()
            sent, patience = sent + len(own), time.monotonic() + 60
            # Traces are judged in the background.
            while calls is trace_calls and time.monotonic() < patience:
                time.sleep(0.3)
                if (
                    float(re.findall(r"audit_seconds_count (\S+)", client.get(f"{url}/metrics").text)[0])
                    >= sent
                ):
                    break
        return sum(server.cpu_times()[:2]) - before


def in_process(model: str, work: Callable[[Auditor], object]) -> float:
    auditor, started = Auditor.load(model), time.process_time()
    work(auditor)
    return time.process_time() - started


def interface_speed(
    model: Annotated[str, option("An auditor.")],
    runs: Annotated[str, option("A file of runs.")],
    limit: int = 100,
    only: str = "",
) -> None:
    """`only` names the interfaces to time, with commas between."""
    warnings.simplefilter("ignore")
    every = read_runs(runs)
    chosen = list({run.task: run for run in every[:: max(1, len(every) // limit)]}.values())[:limit]
    rounds = list(filter(None, (moments(chosen, at) for at in range(max(len(run.steps) for run in chosen)))))
    told = {run.id: Briefing.of(run).meta for run in chosen}

    def watch(auditor: Auditor) -> object:
        return [list(map(auditor.watch(run.task, **told[run.id]).add, run.steps)) for run in chosen]

    def judge(auditor: Auditor) -> object:
        steps = (moment for own in rounds for moment in own)
        return [auditor.judge(run.task, run.steps[: at + 1], **told[run.id]) for run, at in steps]

    timings: dict[str, Callable[[], float]] = {
        "audit": lambda: in_process(model, lambda auditor: list(map(auditor.audit, chosen))),
        "watch": lambda: in_process(model, watch),
        "judge": lambda: in_process(model, judge),
        "http": lambda: over_http(model, rounds, audit_calls),
        "guardrail": lambda: over_http(model, rounds, guardrail_calls),
        "traces": lambda: over_http(model, rounds, trace_calls),
    }
    count = sum(map(len, rounds))
    found = {
        name: round(1000 * timings[name]() / count, 2) for name in only.split(",") * bool(only) or timings
    }
    print(json.dumps({"runs": len(chosen), "steps": count} | found))


if __name__ == "__main__":
    run_script(interface_speed)
