"""The processor time that an agent's step costs through each interface but the proxy, in milliseconds.

    python eval/interface_speed.py --model runs/learned/auditor --runs runs/learned/test.jsonl

The runs go on side by side, a step at a time. Over HTTP, only the server's time counts.
With `--beside CHECKOUT`, it compares the verdicts a second that the two checkouts' services give instead.
"""

import asyncio
import json
import re
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import count as counter
from pathlib import Path
from typing import Annotated, Any

import aiohttp
import httpx
from replaying import importing_from, messages_of

from forewarn import Auditor, Run, read_runs
from forewarn.cli import run_script
from forewarn.cli.options import option
from forewarn.runs.briefing import Briefing, as_read
from forewarn.service.processes import listening, no_collection

Moments = Sequence[tuple[Run, int]]
GUARDRAIL = "/beta/litellm_basic_guardrail_api"
_TEAMS, _ROUNDS, _SERIAL = 16, 3, "(serial)"


def moments(runs: Sequence[Run], count: int) -> Moments:
    """The runs whose agent takes the step with this number."""
    return [(run, count) for run in runs if count < len(run.steps) and not run.input_steps()[count]]


def audit_calls(run: Run, count: int) -> Iterator[tuple[str, Any]]:
    steps = [as_read(step).model_dump(exclude_defaults=True) for step in run.steps[: count + 1]]
    yield "/v1/audit", {"task": run.task, "steps": steps} | Briefing.of(run).meta


def guardrail_calls(run: Run, count: int) -> Iterator[tuple[str, Any]]:
    *before, reply = messages_of(run, count + 1)
    call = {"litellm_call_id": f"{run.id} {count}", "tools": Briefing.of(run).tools}
    yield GUARDRAIL, call | {"input_type": "request", "structured_messages": before}
    said = {"texts": [reply.get("content", "")], "tool_calls": reply.get("tool_calls")}
    yield GUARDRAIL, call | {"input_type": "response"} | said


def trace_calls(run: Run, count: int) -> Iterator[tuple[str, Any]]:
    *before, reply = messages_of(run, count + 1)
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
            # Traces are judged in the background, and an empty reply is no step there.
            sent += sum(bool(run.steps[at].as_text()) for run, at in own)
            patience = time.monotonic() + 60
            while calls is trace_calls and time.monotonic() < patience:
                time.sleep(0.3)
                if (
                    float(re.findall(r"audit_seconds_count (\S+)", client.get(f"{url}/metrics").text)[0])
                    >= sent
                ):
                    break
        return sum(server.cpu_times()[:2]) - before


async def _verdicts(
    port: int, bodies: Sequence[Sequence[bytes]], serials: Iterator[int], seconds: float
) -> int:
    """Each team has a connection, and sends its next step as soon as it has a verdict."""
    url, end = f"http://127.0.0.1:{port}/v1/audit", time.monotonic() + seconds

    async def team() -> int:
        judged = 0
        async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as client:
            while True:
                serial = next(serials)
                for body in bodies[serial % len(bodies)]:
                    # Under a new task, so that no cache knows the run.
                    async with client.post(
                        url, data=body.replace(_SERIAL.encode(), b"(%d)" % serial, 1)
                    ) as reply:
                        status = json.loads(await reply.read()).get("status")
                    if time.monotonic() > end:
                        return judged
                    judged += status in ("continue", "alarm")

    return sum(await asyncio.gather(*(team() for _ in range(_TEAMS))))


def capacities(models: Sequence[str], runs: Sequence[Run], beside: Path, seconds: float) -> dict[str, Any]:
    """The services take turns, so that they meet the same machine. Their callers share its cores."""
    renamed = [run.model_copy(update={"task": f"{_SERIAL} {run.task}"}) for run in runs]
    own = ([moment for at in range(len(run.steps)) for moment in moments([run], at)] for run in renamed)
    bodies = [[json.dumps(body).encode() for it in steps for _, body in audit_calls(*it)] for steps in own]
    setups = {
        "other": (beside, [models[1]]),
        "this": (None, [models[0]]),
        "this, two workers": (None, [models[0], "--workers", "2"]),
    }
    with ExitStack() as stack, no_collection():
        servers = {}
        for name, (checkout, options) in setups.items():
            with importing_from(checkout):
                port, process = stack.enter_context(listening("serve", "--model", *options))
            servers[name] = port, [process, *process.children()], counter()
            asyncio.run(_verdicts(port, bodies, servers[name][2], 1))
        judged, spent = dict.fromkeys(servers, 0), dict.fromkeys(servers, 0.0)
        for name, (port, family, serials) in [*servers.items()] * _ROUNDS:
            spent[name] -= sum(sum(it.cpu_times()[:2]) for it in family)
            judged[name] += asyncio.run(_verdicts(port, bodies, serials, seconds / _ROUNDS))
            spent[name] += sum(sum(it.cpu_times()[:2]) for it in family)
    return {
        name: {
            "verdicts_a_second": round(judged[name] / seconds, 1),
            "times_the_other": round(judged[name] / judged["other"], 2),
            "processor_ms": round(1000 * spent[name] / judged[name], 2),
        }
        for name in servers
    }


def in_process(model: str, work: Callable[[Auditor], object]) -> float:
    auditor, started = Auditor.load(model), time.process_time()
    work(auditor)
    return time.process_time() - started


def interface_speed(
    model: Annotated[str, option("An auditor.")],
    runs: Annotated[str, option("A file of runs.")],
    limit: Annotated[int, option("How many of them to take.", min=1)] = 100,
    only: Annotated[str, option("The interfaces to time, with commas between.")] = "",
    beside: Annotated[Path | None, option("Another checkout, whose service is compared.")] = None,
    beside_model: Annotated[str | None, option("Its auditor, if it cannot load this one.")] = None,
    seconds: Annotated[float, option("How long each service is loaded, with --beside.", min=1)] = 30,
) -> None:
    """Time an agent's step through each interface, or compare two checkouts' services."""
    warnings.simplefilter("ignore")
    every = read_runs(runs)
    chosen = list({run.task: run for run in every[:: max(1, len(every) // limit)]}.values())[:limit]
    if beside:
        return print(json.dumps(capacities([model, beside_model or model], chosen, beside, seconds)))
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
