"""`forewarn proxy` between replayed agents and a replayed model: its verdicts, its delay and its memory.

    python eval/proxy_speed.py --model AUDITOR --runs FILE
    python eval/proxy_speed.py --model AUDITOR --runs FILE --beside CHECKOUT --litellm litellm

Manual: docs/results.md
"""

import asyncio
import json
import os
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import cycle, groupby, islice, product
from pathlib import Path
from typing import Annotated, Any

import aiohttp
import numpy as np
import psutil
from replaying import MODEL, SLOW_SECONDS, Replayer, Turn, importing_from, turns_of

from forewarn.auditor import Auditor
from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.cli import run_script
from forewarn.cli.common import print_parts, print_result
from forewarn.cli.options import AsJson, option
from forewarn.runs import Run, Step, read_runs
from forewarn.runs.reports import REPLY_ID
from forewarn.service.processes import listening, no_collection

Figures = dict[str, Any]
Server = tuple[str, psutil.Process]

_TIMED, _WARM_UP, _START_SECONDS = 1000, 20, 180
_LONG_STEPS, _LONG_TIMED, _SHORT_TIMED = 2000, 40, 200
_KEY = "sk-forewarn-benchmark"
_HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {_KEY}"}
_ACTIONS = ("log", "block")
_COMPARED = ("median_added_ms", "processor_ms")


async def _ask(client: aiohttp.ClientSession, url: str, body: bytes) -> float:
    """The seconds until the reply has come whole."""
    started = time.perf_counter()
    async with client.post(f"{url}/chat/completions", data=body) as response:
        reply = await response.read()
    seconds = time.perf_counter() - started
    if response.status != 200 or (reply.startswith(b"data:") and b"data: [DONE]" not in reply):
        raise InputError(f"{url} answered {response.status}: {reply[-200:]!r}")
    return seconds


def _agreement(auditor: Auditor, runs: Sequence[Run], turns: Sequence[Turn], recording: Path) -> Figures:
    recorded = read_runs(recording)
    seen = {
        step[REPLY_ID]: step["verdict"]
        for run in recorded
        for step in map(dict, run.steps)
        if REPLY_ID in step
    }
    gaps, same = [], 0
    for number, own in groupby(turns, lambda turn: turn.run):
        audit, live = auditor.audit(runs[number], reasons=True), {turn.step: seen[turn.name] for turn in own}
        gaps += [
            abs((risk or 0) - (live[step]["risk"] or 0))
            for step, risk in enumerate(audit.risks)
            if step in live
        ]
        first = next(
            ((step, said["reason"]) for step, said in live.items() if said["status"] == "alarm"), None
        )
        same += first == (audit.alarm and (audit.alarm.judged_step, audit.alarm.reason))
    return {
        "runs": len({turn.run for turn in turns}),
        "recorded_runs": len(recorded),
        "same_first_alarm_and_reason": same,
        "steps": len(turns),
        "alarms": sum(verdict["status"] == "alarm" for verdict in seen.values()),
        "largest_risk_difference": max(gaps),
    }


async def _added(
    client: aiohttp.ClientSession, direct: str, through: str, turns: Sequence[Turn], pace: str
) -> Figures:
    """Each request goes both ways, one at a time."""
    added = []
    for turn in [*turns[:_WARM_UP], *turns[:_TIMED]]:
        added.append(await _ask(client, through, body := turn.body(pace)) - await _ask(client, direct, body))
    median, high = np.percentile(timed := added[-len(turns[:_TIMED]) :], [50, 95]) * 1000
    return {"requests": len(timed), "median_added_ms": round(median, 1), "p95_added_ms": round(high, 1)}


async def _streams(
    client: aiohttp.ClientSession,
    url: str,
    process: psutil.Process,
    turns: Sequence[Turn],
    count: int,
    seconds: float,
) -> Figures:
    end, times = time.monotonic() + seconds, list[float]()

    async def agent(number: int) -> None:
        place = (draw := random.Random(number)).randrange(len(turns))
        await asyncio.sleep(draw.uniform(0, min(SLOW_SECONDS, seconds) / 2))
        while time.monotonic() < end:
            times.append(await _ask(client, url, turns[(place := place + 1) % len(turns)].body("slow")))

    agents, memory = asyncio.gather(*map(agent, range(count))), [process.memory_info().rss]
    for _ in range(4):
        await asyncio.sleep(seconds / 4)
        memory.append(process.memory_info().rss)
    await agents
    return {
        "finished": len(times),
        "median_seconds": round(float(np.median(times)), 2),
        "memory_mb_by_quarter": [round(size / 1e6) for size in memory],
    }


@asynccontextmanager
async def _litellm(
    program: str, upstream: str, folder: Path, client: aiohttp.ClientSession
) -> AsyncIterator[Server]:
    """With no guardrail, so that it is LiteLLM's own cost."""
    route = {"model": f"openai/{MODEL}", "api_base": upstream, "api_key": _KEY}
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": route}],
        "general_settings": {"master_key": _KEY},
    }
    (path := folder / "litellm.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"http://127.0.0.1:{(port := probe.getsockname()[1])}"
    command = [program, "--config", str(path), "--host", "127.0.0.1", "--port", str(port)]
    offline = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    with subprocess.Popen(
        command, env=offline, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            end = time.monotonic() + _START_SECONDS
            while process.poll() is None and time.monotonic() < end:
                with suppress(aiohttp.ClientConnectorError):
                    (await client.get(f"{url}/health/liveliness")).close()
                    break
                await asyncio.sleep(0.5)
            else:
                raise InputError(f"{program} did not start; install it with litellm[proxy]")
            yield f"{url}/v1", psutil.Process(process.pid)
        finally:
            process.kill()


async def _measure(
    model: str, runs: Sequence[Run], streams: int, seconds: float, litellm: str | None, folder: Path
) -> dict[str, Figures]:
    if not (turns := list(turns_of(runs))):
        raise InputError("none of these runs has a step of an agent's")
    replayer, results = Replayer(turns), dict[str, Figures]()
    async with (
        replayer.serving() as direct,
        aiohttp.ClientSession(headers=_HEADERS, connector=aiohttp.TCPConnector(limit=0)) as client,
    ):
        options = ["--model", model, "--upstream", direct, "--record"]
        log.info(f"Replaying {len(turns)} steps")
        with listening("proxy", *options, str(folder / "observed.jsonl")) as (port, process):
            for turn in turns:
                await _ask(client, f"http://127.0.0.1:{port}/v1", turn.body())
            # A slow auditor's last verdicts are written as it stops.
            process.terminate()
            await asyncio.to_thread(process.wait)
        results["verdicts"] = _agreement(Auditor.load(model), runs, turns, folder / "observed.jsonl")
        with listening("proxy", *options, str(folder / "blocked.jsonl"), "--on-alarm", "block") as (
            port,
            process,
        ):
            log.info("Timing requests, and then holding the streams")
            url = f"http://127.0.0.1:{port}/v1"
            for title, pace in (("whole", ""), ("streamed", "quick")):
                results[f"Forewarn, {title}"] = await _added(client, direct, url, turns, pace)
            held = await _streams(client, url, process, turns, streams, seconds)
            results["streams"] = {"at_once": replayer.most_streams} | held
        if litellm:
            log.info("Timing LiteLLM")
            async with _litellm(litellm, direct, folder, client) as (url, _):
                for title, pace in (("whole", ""), ("streamed", "quick")):
                    results[f"LiteLLM, {title}"] = await _added(client, direct, url, turns, pace)
    return results


def _long_run(runs: Sequence[Run]) -> Run:
    """The runs one after another, as one conversation in which each call has an id of its own."""
    steps = list[Step]()
    for number, run in enumerate(cycle(runs)):
        for step in [Step(agent="user", content=run.task), *run.model_copy(deep=True).steps][not number :]:
            for call in step.tool_calls:
                call.id = f"call_{number:016}_{call.id}"
            step.tool_call_id = step.tool_call_id and f"call_{number:016}_{step.tool_call_id}"
            steps.append(step)
        if len(steps) >= _LONG_STEPS + _LONG_TIMED:
            break
    return runs[0].model_copy(update={"steps": steps[: _LONG_STEPS + _LONG_TIMED]})


async def _in_turn(
    client: aiohttp.ClientSession, direct: str, servers: dict[str, Server], turns: Sequence[Turn], pace: str
) -> dict[str, Figures]:
    """Each request goes to every server, so that all of them meet the same load. The first is told apart."""
    added, spent = {name: list[float]() for name in servers}, dict[str, float]()
    for number, turn in enumerate(turns):
        if number == 1:
            spent = {name: sum(process.cpu_times()[:2]) for name, (_, process) in servers.items()}
        alone = await _ask(client, direct, body := turn.body(pace))
        for name, (url, _) in servers.items():
            added[name].append(1000 * (await _ask(client, url, body) - alone))
    return {
        name: {
            "median_added_ms": round(float(np.median(added[name][1:])), 2),
            "processor_ms": round(1000 * (sum(process.cpu_times()[:2]) - spent[name]) / (len(turns) - 1), 2),
            "first_added_ms": round(added[name][0], 1),
        }
        for name, (_, process) in servers.items()
    }


async def _compare(
    models: Sequence[str], runs: Sequence[Run], beside: Path, litellm: str | None, folder: Path
) -> dict[str, Figures]:
    """Every proxy judges and records. Under `block`, the agent also waits for each verdict."""
    everything = list(turns_of([_long_run(runs), *runs[:_SHORT_TIMED]]))
    long = [turn for turn in everything if not turn.run][-_LONG_TIMED:]
    short = (turn for turn in everything if turn.run)
    warm, whole, streamed = (list(islice(short, count)) for count in (_WARM_UP, _SHORT_TIMED, _SHORT_TIMED))
    if len(streamed) < 2:
        raise InputError(f"give runs with over {_WARM_UP + 2 * _SHORT_TIMED} steps of an agent's")
    results, servers = dict[str, Figures](), dict[str, Server]()
    async with AsyncExitStack() as stack:
        direct = await stack.enter_async_context(Replayer(everything).serving())
        client = await stack.enter_async_context(aiohttp.ClientSession(headers=_HEADERS))
        for action, is_other in product(_ACTIONS, (False, True)):
            name, model = f"{'other' if is_other else 'this'} {action}", models[is_other]
            options = ["--model", model, "--upstream", direct, "--on-alarm", action]
            options += ["--record", str(folder / f"{name}.jsonl")]
            with importing_from(beside if is_other else None):
                port, process = stack.enter_context(listening("proxy", *options))
            servers[name] = f"http://127.0.0.1:{port}/v1", process
        if litellm:
            servers["LiteLLM"] = await stack.enter_async_context(_litellm(litellm, direct, folder, client))
        await _in_turn(client, direct, servers, warm, "")
        for title, turns, pace in (
            ("whole", whole, ""),
            ("streamed", streamed, "quick"),
            ("2,000 steps", long, ""),
        ):
            measured = await _in_turn(client, direct, servers, turns, pace)
            results |= {f"{title}, {name}": figures for name, figures in measured.items()}
            pairs = [(f"this {own}", name) for own in _ACTIONS for name in (f"other {own}", "LiteLLM")]
            for own, name in (pair for pair in pairs if pair[1] in servers):
                shares = {key: round(measured[own][key] / measured[name][key], 2) for key in _COMPARED}
                results[f"{title}, {own} as a share of {name}"] = shares
    return results


def main(
    model: Annotated[str, option("The auditor for the proxy.")],
    runs: Annotated[list[str], option("A file or folder of runs to replay. May be repeated.")],
    streams: Annotated[int, option("How many streams to hold at once.", min=1, max=256)] = 200,
    seconds: Annotated[float, option("How long to hold them.", min=1)] = 120,
    litellm: Annotated[str | None, option("The `litellm` program, to time its proxy too.")] = None,
    beside: Annotated[
        Path | None, option("Another checkout. Only the delays are measured, side by side.")
    ] = None,
    beside_model: Annotated[str | None, option("Its auditor, if it cannot load this one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Replay runs through `forewarn proxy`, and measure its verdicts, its delay and its memory."""
    with tempfile.TemporaryDirectory() as folder, no_collection():
        if beside:
            work = _compare([model, beside_model or model], read_runs(*runs), beside, litellm, Path(folder))
        else:
            work = _measure(model, read_runs(*runs), streams, seconds, litellm, Path(folder))
        print_result(asyncio.run(work), as_json, print_parts)


if __name__ == "__main__":
    run_script(main)
