"""Audits traces as they arrive. Spans come late, out of order and twice, so a trace is reread each time."""

import asyncio
import json
import time
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from forewarn.base.errors import InputError
from forewarn.base.files.storage import located
from forewarn.base.progress import log
from forewarn.live.handling import described
from forewarn.runs import Run, Step
from forewarn.runs.briefing import Briefing, as_read, prefix_keys
from forewarn.runs.importers.traces.collector import activities_of, add_span, run_of
from forewarn.runs.importers.traces.envelopes import Span
from forewarn.service.admission import Policy, log_refused_batch
from forewarn.service.guard import Guard
from forewarn.service.metrics import Metrics
from forewarn.service.tracing.otlp import JSON, PROJECT, PROTOBUF, REQUESTS, read_spans
from forewarn.service.tracing.reporter import OWN_ATTRIBUTE, Report, Reporter

MOST_BYTES, _SPAN_BYTES = 128_000_000, 1000
_KEPT_SECONDS, _LOOK_SECONDS = 3600, 0.25
_QUIET_SECONDS, _QUIET_SECONDS_AFTER_ROOT = 30, 2


@dataclass
class _Trace:
    spans: dict[str, Span] = field(default_factory=dict)
    size: int = 0
    heard: float = 0
    is_new: bool = False
    is_settled: bool = False
    has_root: bool = False
    since: int = 0
    """The spans that had ended by this time add nothing to the run that the later ones give."""
    read: set[int] = field(default_factory=set)
    """A hash of the run up to each step that has a verdict."""
    said: dict[tuple[str, int], object] = field(default_factory=dict)


def _is_agents(span: Span) -> bool:
    """Whether it is from an agent's trace, and not a stray log line or one of our verdicts sent back."""
    return bool(span.trace.strip("0")) and OWN_ATTRIBUTE not in span.attributes


def _words(step: Step) -> tuple[str, ...]:
    return (step.content, *(call.as_text() for call in step.tool_calls))


def _keys(run: Run) -> list[int]:
    return prefix_keys(Briefing.of(run), list(map(as_read, run.steps)))


def _since(spans: Iterable[Span], moment: int) -> list[Span]:
    return [span for span in spans if span.start >= moment or span.end > moment]


def _own_steps(name: str, spans: Sequence[Span], is_whole: bool) -> tuple[Run, list[int], int]:
    """The steps that an agent took in this trace. A prompt also repeats those of earlier ones.

    A model's span holds all that its reply rests on. Any other may make sense only once its trace is whole.
    """
    with located(f"trace {name}"):
        activities = activities_of(spans)
        ready = [found for found in activities if is_whole or found.kind == "model"]
        made = {(found.span.id, _words(turn.step)) for found in ready for turn in found.outputs}
        tools = {found.span.id for found in ready if found.call}
        run, _ = run_of(name, activities)
        # Each prompt usually repeats the whole run, so reading every span at every step would be cubic.
        latest = max((found.span.start for found in activities if found.kind == "model"), default=0)
        may_fold = not is_whole and 0 < len(later := _since(spans, latest)) < len(spans)
        is_folded = may_fold and _keys(run_of(name, activities_of(later))[0]) == _keys(run)
    own = []
    for index, (step, is_input) in enumerate(zip(run.steps, run.input_steps(), strict=True)):
        span = getattr(step, "span_id", None)
        if not is_input and (run.task or is_whole) and (span in tools or (span, _words(step)) in made):
            own.append(index)
    return run, own, latest * is_folded


class LiveTraces:
    def __init__(self, guard: Guard, metrics: Metrics, reporter: Reporter | None) -> None:
        self._guard, self._metrics, self._reporter = guard, metrics, reporter
        self._traces, self._size = OrderedDict[str, _Trace](), 0
        self._worker: asyncio.Task[None] | None = None
        self._has_warned = self._is_closing = False

    def add(self, spans: Sequence[Span], size: int) -> bool:
        """False if too much is waiting to be audited."""
        self._make_room(size + _SPAN_BYTES * len(spans))
        if self._traces and self._size + size > MOST_BYTES:
            return False
        for span in (span for span in spans if _is_agents(span)):
            trace = self._traces[span.trace] = self._traces.pop(span.trace, _Trace())
            add_span(trace.spans, span)
            trace.since *= span.start >= trace.since
            trace.size += (share := _SPAN_BYTES + size // len(spans))
            trace.heard, trace.is_new, trace.is_settled = time.monotonic(), True, False
            trace.has_root |= not (span.parent or span.logged)
            self._size += share
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return True

    async def close(self) -> None:
        self._is_closing = True
        if self._worker:
            await self._worker

    def _make_room(self, size: int) -> None:
        stale = time.monotonic() - _KEPT_SECONDS
        while self._traces:
            name, oldest = next(iter(self._traces.items()))
            if oldest.is_new or not (oldest.heard < stale or self._size + size > MOST_BYTES):
                return
            self._size -= self._traces.pop(name).size

    async def _work(self) -> None:
        while waiting := [(name, trace) for name, trace in self._traces.items() if not trace.is_settled]:
            await asyncio.sleep(_LOOK_SECONDS)
            for name, trace in waiting:
                quiet = _QUIET_SECONDS_AFTER_ROOT if trace.has_root else _QUIET_SECONDS
                is_quiet = self._is_closing or time.monotonic() > trace.heard + quiet
                if trace.is_new or is_quiet:
                    trace.is_new, trace.is_settled = False, is_quiet
                    await self._audit(name, trace, trace.is_settled)

    async def _audit(self, name: str, trace: _Trace, is_whole: bool) -> None:
        try:
            spans = _since(trace.spans.values(), 0 if is_whole else trace.since)
            run, own, since = await asyncio.to_thread(_own_steps, name, spans, is_whole)
        except (InputError, RecursionError) as error:
            log.warning(described(self._guard.unjudged(0, str(error))))
            return
        trace.since = since if since and not trace.is_new else trace.since
        if is_whole and not own:
            self._note_silence(name)
        keys, taken = _keys(run), Counter[str]()
        for index in own:
            span = trace.spans[dict(run.steps[index])["span_id"]]
            taken[span.id] += 1
            if keys[index + 1] in trace.read:
                continue
            before = run.model_copy(update={"steps": run.steps[:index]})
            (verdict,) = await self._guard.judge(before, [run.steps[index]], trace.size)
            trace.read |= set() if verdict.status == "unjudged" else {keys[index + 1]}
            gist = (verdict.status, round(verdict.risk or 0, 3))
            if trace.said.get(place := (span.id, taken[span.id])) != gist:
                trace.said[place] = gist
                if verdict.status != "continue":
                    log.warning(f"trace {name!r}: {described(verdict)}")
                if self._reporter:
                    project = span.attributes.get(PROJECT)
                    self._reporter.report(Report(name, *place, span.end, verdict, project))
            await asyncio.sleep(0)

    def _note_silence(self, name: str) -> None:
        self._metrics.silent_traces.inc()
        if not self._has_warned:
            log.warning(
                f"warning: trace {name!r} holds no reply of a model, so nothing in it is audited. "
                "If it should, turn on the capture of messages; see docs/reference/gateways.md"
            )
        self._has_warned = True


def _refusal(error: HTTPException, kind: str) -> Response:
    """A `google.rpc.Status`, whose second field is the message."""
    text = str(error.detail).encode("ascii", "backslashreplace")[:127]
    body = bytes([0x12, len(text)]) + text if kind == PROTOBUF else json.dumps({"message": error.detail})
    return Response(body, error.status_code, error.headers, PROTOBUF if kind == PROTOBUF else JSON)


def add_trace_routes(routes: APIRouter, traces: LiveTraces, policy: Policy) -> None:
    # Parsed, a batch takes many times its size.
    parsing = asyncio.Semaphore(2)

    async def receive_otlp(request: Request) -> Response:
        """OTLP over HTTP, in protobuf or JSON. The steps are audited in the background."""
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        encoding = request.headers.get("content-encoding", "").strip().lower()
        try:
            path, body = "/v1/" + request.url.path.rpartition("/")[2], await request.body()
            async with parsing:
                spans, size = await asyncio.to_thread(read_spans, path, body, kind, encoding, policy)
            if not traces.add(spans, size):
                raise HTTPException(429, "too many traces are waiting for the auditor", {"Retry-After": "5"})
        except HTTPException as error:
            log_refused_batch(error)
            return _refusal(error, kind)
        return Response(b"" if kind == PROTOBUF else b"{}", media_type=kind)

    for path in REQUESTS:
        routes.post(path)(receive_otlp)
