"""A load test of `forewarn serve`, which it starts in a child process."""

import http.client
import itertools
import json
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

from forewarn.base.background import in_thread
from forewarn.base.deadlines import USUAL_SECONDS
from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.runs import Run
from forewarn.runs.briefing import Briefing, as_read
from forewarn.service.processes import listening, no_collection

_OVERLOAD, _TEAMS_AT_CAPACITY = 8, 4
_LARGE_BYTES, _IDLE_SECONDS = 7_900_000, 5
_JUDGED = ("continue", "alarm")


@dataclass(frozen=True)
class Call:
    status: str
    """The verdict's status, or `refused`, or `late` if the caller's time ran out."""
    ended: float
    seconds: float


class _Service:
    """The service under test, and the sample runs that it is sent."""

    def __init__(self, port: int, process: psutil.Process, runs: Sequence[Run]) -> None:
        self._port, self._family, self._numbers = port, [process, *process.children()], itertools.count()
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []
        # Written beforehand, since real callers are on other machines.
        self._runs = [
            (
                run.task,
                json.dumps(Briefing.of(run).meta | {"timeout": USUAL_SECONDS})[1:-1],
                [json.dumps(as_read(step).model_dump(exclude_defaults=True)) for step in run.steps],
            )
            for run in runs
        ]

    def requests(self) -> Iterator[bytes]:
        """One team's endless audit requests. Each run gets a new task, so that no cache has it."""
        for number in self._numbers:
            task, rest, steps = random.Random(number).choice(self._runs)
            opening = f'{{"task": {json.dumps(f"({number}) {task}")}, {rest}, "steps": ['
            for count in range(1, len(steps) + 1):
                yield f"{opening}{', '.join(steps[:count])}]}}".encode()

    def _connection(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self._port, timeout=USUAL_SECONDS)

    def call(self, body: bytes, due: float | None = None) -> Call:
        """Its time counts from when it was `due`, so that a slow caller cannot hide a delay."""
        started = due or time.monotonic()
        try:
            connection, last_used = self._idle.pop()
            # As real clients do, since the service closes a connection that has long been idle.
            if last_used < started - _IDLE_SECONDS:
                connection.close()
        except IndexError:
            connection = self._connection()
        try:
            connection.request("POST", "/v1/audit", body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            fields = json.loads(reply.read())
        except (OSError, http.client.HTTPException):
            connection.close()
            return Call("late", now := time.monotonic(), now - started)
        self._idle.append((connection, time.monotonic()))
        status = fields["status"] if reply.status == 200 else "refused"
        return Call(status, now := time.monotonic(), now - started)

    def hang_up(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    def memory(self) -> int:
        return sum(own.memory_info().rss for own in self._family)

    def counted_refusals(self) -> int:
        with closing(self._connection()) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        counts = re.findall(r"^forewarn_refusals_total.cause=.(?:deadline|full)\S* (\S+)", text, re.MULTILINE)
        return round(sum(map(float, counts)))


def _waiting_teams(service: _Service, teams: int, seconds: float) -> dict[str, Any]:
    """Each team sends its next step as soon as it has a verdict."""
    end = time.monotonic() + seconds

    def team() -> list[Call]:
        bodies = itertools.takewhile(lambda _: time.monotonic() < end, service.requests())
        return [service.call(body) for body in bodies]

    running = [in_thread(team) for _ in range(teams)]
    return _summary([call for done in running for call in done.result()], end, seconds)


def _steady_teams(service: _Service, teams: int, rate: float, seconds: float) -> dict[str, Any]:
    """The teams send `rate` steps a second in all, at random moments, without waiting for verdicts."""
    turns = itertools.cycle([service.requests() for _ in range(teams)])
    draw, calls = random.Random(0), list[Future[Call]]()
    service.hang_up()
    end = (due := time.monotonic()) + seconds
    while (due := due + draw.expovariate(rate)) < end:
        body = next(next(turns))
        time.sleep(max(0, due - time.monotonic()))
        calls.append(in_thread(service.call, body, due))
    return _summary([call.result() for call in calls], end, seconds)


def _summary(calls: Sequence[Call], end: float, seconds: float) -> dict[str, Any]:
    judged = [call for call in calls if call.status in _JUDGED]
    times = [call.seconds for call in judged]
    statuses = Counter(call.status for call in calls)
    return {
        "calls": len(calls),
        "judged": len(judged),
        **{status: statuses[status] for status in ("unjudged", "refused", "late")},
        "verdicts_a_second": round(sum(call.ended <= end for call in judged) / seconds, 2),
        "median_seconds": round(float(np.median(times)), 4) if times else None,
        "p99_seconds": round(float(np.percentile(times, 99)), 4) if times else None,
        "slowest_refusal_seconds": max(
            (round(call.seconds, 3) for call in calls if call.status == "refused"), default=None
        ),
    }


def _overload(service: _Service, teams: int, seconds: float, workers: int) -> dict[str, Any]:
    log.info("Finding the capacity")
    full = _waiting_teams(service, _TEAMS_AT_CAPACITY * workers, seconds / 2)
    if not (capacity := full["verdicts_a_second"]):
        raise InputError("no step was judged in that time; check the auditor, or raise --seconds")
    log.info(f"{_OVERLOAD} times {capacity} steps a second")
    before = service.counted_refusals()
    over = _steady_teams(service, teams, _OVERLOAD * capacity, seconds)
    over["refusals_in_metrics"] = service.counted_refusals() - before
    over["share_of_capacity"] = round(100 * over["verdicts_a_second"] / capacity, 1)
    return {"at capacity": full, "overloaded": over}


def _large_steps(run: Run) -> dict[str, dict[str, Any]]:
    words = re.findall("[A-Za-z0-9]+", " ".join(step.as_text() for step in run.steps)) or ["word"]
    draw = random.Random(0)
    text = " ".join(draw.choices(words, k=_LARGE_BYTES // 2))[:_LARGE_BYTES]
    rows = json.dumps([{"id": number, "note": draw.choice(words)} for number in range(_LARGE_BYTES // 20)])
    return {
        "message": {"agent": "assistant", "content": text},
        "result": {"agent": "tool", "tool_call_id": "1", "content": rows[: _LARGE_BYTES * 3 // 4]},
        "call": {"agent": "assistant", "tool_calls": [{"name": "save", "arguments": {"text": text}}]},
    }


def _large(service: _Service, run: Run) -> dict[str, Any]:
    """Times huge steps, and how long they delay another caller who repeats one cached request."""
    # With no reason, which a language model would write anew at each alarm.
    small, results = json.dumps(json.loads(next(service.requests())) | {"reasons": False}).encode(), {}
    service.call(small)
    for name, step in _large_steps(run).items():
        # Twice, since the checks index a step only when a later one comes.
        later = {"agent": "assistant", "content": "Done."}
        bodies = [
            json.dumps({"task": run.task, "steps": steps, "reasons": False}).encode()
            for steps in ([step], [step, later])
        ]
        before, done = service.memory(), threading.Event()
        sizes = in_thread(_repeated, service.memory, 0.005, done)
        others = in_thread(_repeated, lambda: service.call(small), 0.1, done)
        calls = list(map(service.call, bodies))
        done.set()
        results[f"large {name}"] = {
            "megabytes": round(len(bodies[0]) / 1e6, 1),
            "judged": all(call.status in _JUDGED for call in calls),
            "seconds": round(max(call.seconds for call in calls), 3),
            "more_memory_mb": round((max(sizes.result()) - before) / 1e6),
            "others_longest_seconds": round(max(call.seconds for call in others.result()), 3),
        }
    return results


def _repeated(measure: Callable[[], Any], pause: float, done: threading.Event) -> list[Any]:
    results = [measure()]
    while not done.wait(pause):
        results.append(measure())
    return results


def load_bench(
    options: Sequence[str], runs: Sequence[Run], teams: int, seconds: float, overload: bool, workers: int = 1
) -> dict[str, dict[str, Any]]:
    """`options` go to `forewarn serve`."""
    if not (runs := [run for run in runs if run.steps]):
        raise InputError("none of these runs has a step")
    with listening("serve", *options) as (port, process), no_collection():
        service = _Service(port, process, runs)
        _waiting_teams(service, 1, min(seconds, 3))
        large = _large(service, runs[0])
        if overload:
            return _overload(service, teams, seconds, workers) | large
        return {"a step a second": _steady_teams(service, teams, teams, seconds)} | large
