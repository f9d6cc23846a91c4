"""One request through the proxy: ask the model, judge its reply, and pass, retry or block it."""

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import starmap
from urllib.parse import parse_qsl

from starlette.datastructures import Headers
from starlette.types import Scope

from forewarn.auditor import Verdict
from forewarn.base.errors import with_kind
from forewarn.base.progress import log
from forewarn.base.secrets import callers_secrets, secret_in
from forewarn.live.attempts import AUDITOR, RULES, Attempt, finding_of
from forewarn.live.enforcement import Enforcement
from forewarn.rectifier.fitness import Fitness
from forewarn.runs import Run, Step
from forewarn.runs.additions import PROXY_SOURCE, record_in
from forewarn.service.admission import keys_in
from forewarn.service.exchanges import cut_in, described, reply_steps, run_so_far, unread_in, withheld_notice
from forewarn.service.guard import SMALL_BYTES, Guard, gravest, off_loop_if
from forewarn.service.memory import CUT, Memory
from forewarn.service.metrics import ProxyMetrics
from forewarn.service.proxy.apis import Api, Responses
from forewarn.service.proxy.chains import Chains
from forewarn.service.proxy.deliveries import MALFORMED, Caller, Stream, Whole
from forewarn.service.proxy.events import Json, Unusable
from forewarn.service.proxy.recorder import Place, Recorder
from forewarn.service.proxy.upstream import Upstream
from forewarn.service.tracing.reporter import Reporter

RUN_HEADER, ACTION_HEADER = "x-forewarn-run", "x-forewarn-action"
# The feedback made the request too long, or unfit for this server. That is not the client's error.
_NOTE_REFUSED = (400, 413, 422)
_SECRET_NAME = re.compile(r"(?<!idempotency-)key|token|secret", re.IGNORECASE)


def _moved(verdicts: list[Verdict], by: int) -> list[Verdict]:
    return [own.renumbered([max(0, at + by) for at in range(own.judged_step + 1)]) for own in verdicts]


@dataclass
class Proxy:
    """The proxy's settings and state, which all requests share."""

    upstream: Upstream
    metrics: ProxyMetrics
    guard: Guard | None = None
    recorder: Recorder | None = None
    reporter: Reporter | None = None
    enforcement: Enforcement = field(default_factory=Enforcement)
    most_reply_bytes: int = 64_000_000
    chains: Chains = field(default_factory=Chains)
    memory: Memory = field(default_factory=Memory)
    background: set[asyncio.Task[None]] = field(default_factory=set)
    fitness: Fitness = field(default_factory=Fitness)

    @property
    def enforces(self) -> bool:
        return self.enforcement.blocks_alarms


class Exchange:
    """One request to a model's API, with every retry that it takes."""

    def __init__(self, proxy: Proxy, api: type[Api], scope: Scope, body: bytes, caller: Caller) -> None:
        self._proxy, self._scope, self._body, self._caller = proxy, scope, body, caller
        self._api, self._items, self._gap = api({}), list[object](), "the request cannot be read as JSON"
        self._before = self._whole = Run(id="request", task="", steps=[], source=PROXY_SOURCE)
        self._is_read, self._size, self._withheld = False, len(body), list[Attempt]()
        self._reports, self._follows = 0, None
        self._headers, query = Headers(scope=scope), parse_qsl(scope["query_string"].decode("latin-1"))
        named = (pair for pair in (*query, *self._headers.items()) if _SECRET_NAME.search(pair[0]))
        self._secrets = tuple(
            starmap(secret_in, [*(("token", key) for key in keys_in(self._headers)), *named])
        )

    async def run(self) -> None:
        callers_secrets.set(self._secrets)
        await self._read_request()
        recorder = self._proxy.recorder if self._is_read else None
        with recorder.place(self._before, self._follows) if recorder else nullcontext() as place:
            self._caller.extra |= {RUN_HEADER: place.run} if place else {}
            await self._converse(place)

    async def _read_request(self) -> None:
        is_large, api = len(self._body) > SMALL_BYTES, self._api
        api.request = asked = await off_loop_if(is_large, record_in, self._body)
        if not asked:
            return
        try:
            if isinstance(api, Responses):
                self._follows = asked.get("previous_response_id")
                api.request, self._items, self._gap = self._proxy.chains.resolve(asked)
                self._body = self._body if api.request is asked else json.dumps(api.request).encode()
            else:
                self._items, self._gap = list(asked["messages"]), ""
            self._before = await off_loop_if(is_large, run_so_far, self._items, asked, PROXY_SOURCE)
            self._before.meta |= {"incomplete": self._gap} if self._gap else {}
            self._is_read = True
        except MALFORMED as error:
            self._gap = f"the request cannot be read ({with_kind(error)})"

    async def _converse(self, place: Place | None) -> None:
        proxy = self._proxy
        if proxy.guard:
            # The recording outlasts a restart, and so may know of steps that the memory does not.
            cut = cut_in(self._items, self._before) or (CUT if place and place.number(0) else "")
            self._whole, cut = proxy.memory.recall(self._before, cut)
            self._gap = self._gap or cut
        async with await proxy.upstream.send(self._scope, self._body, True) as response:
            self._refuse_redirect(response.status)
            is_asked = self._api.request.get("stream") and "json" not in response.content_type
            is_stream = response.status < 300 and (is_asked or response.content_type == "text/event-stream")
            parts = (self._api, self._caller, proxy.most_reply_bytes)
            delivery = Stream(*parts, proxy.enforces) if is_stream else Whole(*parts)
            reply = await delivery.read(response)
        self._size += delivery.size
        if proxy.guard and not (proxy.enforces or proxy.guard.is_quick):
            # Only observing, so the agent does not wait for a slow auditor.
            await self._keep(place, delivery, reply, [])
            proxy.background.add(task := asyncio.create_task(self._observe(place, reply, delivery.unread)))
            task.add_done_callback(proxy.background.discard)
        else:
            await self._decide(place, delivery, reply)
        await delivery.deliver()

    def _refuse_redirect(self, status: int) -> None:
        """A client would follow a redirect, and get a reply that the proxy never sees."""
        if 300 <= status < 400:
            cause = f"the model's server redirects (status {status}); give its new address as --upstream"
            if self._proxy.enforces:
                raise Unusable(cause)
            log.warning(f"warning: a reply goes unseen, since {cause}")

    async def _observe(self, place: Place | None, reply: Json, unread: str) -> None:
        verdicts, worst, _ = await self._judge(reply, unread)
        self._report(place, worst, "passed")
        if place and self._proxy.recorder:
            await self._proxy.recorder.add_verdicts(place, verdicts)

    async def _decide(self, place: Place | None, delivery: Whole, reply: Json) -> None:
        proxy = self._proxy
        while True:
            verdicts, worst, steps = await self._judge(reply, delivery.unread)
            if worst and proxy.enforces and worst.status != "unjudged":
                proxy.fitness.count(worst.alarm)
            if not worst or proxy.enforcement.action(worst.status) == "pass":
                self._report(place, worst, "passed")
                return await self._keep(place, delivery, reply, verdicts)
            if not steps:
                self._report(place, worst, "blocked")
                raise Unusable(withheld_notice(worst))
            attempt, again = self._attempt(worst, steps, reply), None
            self._withheld.append(attempt)
            try:
                await delivery.set_aside(reply)
                again = await self._retry(delivery) if attempt.outcome == "retry" else None
            finally:
                self._report(place, worst, "blocked" if again is None else "retried")
            if again is None:
                break
            reply = again
        attempt.outcome = "reject" if attempt.outcome == "retry" else attempt.outcome
        self._caller.extra[ACTION_HEADER] = "blocked"
        proxy.fitness.warn_of_silence()
        await delivery.announce(reply, notice := withheld_notice(worst))
        await self._keep(place, delivery, reply, [], notice)

    def _attempt(self, verdict: Verdict, steps: Sequence[Step], reply: Json) -> Attempt:
        proxy, position = self._proxy, len(self._before.steps)
        # Asking again would have the provider run its own tools twice.
        has_effects = any(step.tool_call_id for step in steps) or self._api.has_effects(reply)
        finding = finding_of(verdict, AUDITOR if proxy.guard and proxy.guard.has_auditor else RULES)
        draft, is_last = steps[verdict.judged_step - position], has_effects or not self._is_read
        return proxy.enforcement.attempt(finding, position, draft, len(self._withheld), is_last)

    async def _retry(self, delivery: Whole) -> Json | None:
        notes = dict.fromkeys(earlier.feedback for earlier in self._withheld)
        request = self._api.with_feedback("\n\n".join(notes)) if any(notes) else self._api.request
        # With the same seed, the model would draw the same mistake.
        if type(seed := request.get("seed")) is int:
            request = request | {"seed": seed ^ len(self._withheld)}
        body = json.dumps(request).encode()
        self._caller.extra[ACTION_HEADER] = "retried"
        async with await self._proxy.upstream.send(self._scope, body, True, "idempotency-key") as response:
            self._refuse_redirect(response.status)
            if response.status in _NOTE_REFUSED:
                log.warning(f"warning: the model's server refused a retry with status {response.status}")
                return None
            return await delivery.read(response)

    async def _judge(self, reply: Json, unread: str) -> tuple[list[Verdict], Verdict | None, list[Step]]:
        """The first choice's verdicts, the gravest verdict of any choice, and that choice's steps."""
        if not (guard := self._proxy.guard):
            return [], None, []
        if (choices := self._choices(reply)) is None:
            return [], guard.unjudged(len(self._before.steps), "the model's reply cannot be read"), []
        if reply.get("status") in ("queued", "in_progress") and not unread:
            unread = "the reply is made in the background"
        unread = unread or unread_in([message for choice in self._api.choices(reply) for message in choice])
        judged = [await guard.judge(self._whole, own, self._size, self._gap, unread) for own in choices]
        if unread and not any(judged):
            return [], guard.unjudged(len(self._before.steps), unread), []
        judged = [_moved(own, len(self._before.steps) - len(self._whole.steps)) for own in judged]
        worst = gravest(verdict for verdicts in judged for verdict in verdicts)
        steps = next((own for own, verdicts in zip(choices, judged, strict=True) if worst in verdicts), [])
        return judged[0], worst, steps

    def _choices(self, reply: Json) -> list[list[Step]] | None:
        try:
            return [reply_steps(messages, self._before) for messages in self._api.choices(reply)] or None
        except MALFORMED:
            return None

    async def _keep(
        self, place: Place | None, delivery: Whole, reply: Json, verdicts: list[Verdict], notice: str = ""
    ) -> None:
        if (choices := self._choices(shown := delivery.shown(reply))) is None or not self._is_read:
            if self._proxy.recorder:
                log.warning("warning: a reply is not recorded, since it or its request cannot be read")
            return
        proxy, reply_id = self._proxy, shown.get("id") if isinstance(shown.get("id"), str) else None
        if proxy.guard:
            proxy.memory.keep(self._whole, choices[0], self._gap)
        if isinstance(self._api, Responses) and reply_id:
            proxy.chains.keep(self._api.request, self._items, self._gap, shown, reply, notice)
        if place and proxy.recorder:
            # In a stream, the text of withheld drafts may stand before the steps that were judged.
            steps, judged = choices[0], (self._choices(reply) or choices)[0] if self._withheld else choices[0]
            verdicts = _moved(verdicts, max(0, len(steps) - len(judged)))
            await proxy.recorder.add(place, self._before, steps, reply_id, verdicts, self._withheld)

    def _report(self, place: Place | None, verdict: Verdict | None, action: str) -> None:
        self._proxy.metrics.actions.labels(action).inc()
        if verdict and verdict.status != "continue":
            line = f"{place.run + ': ' if place else ''}{described(verdict)}; the reply is {action}"
            log.warning(line)
        if verdict and self._proxy.reporter:
            span, self._reports = self._headers.get("traceparent", ""), self._reports + 1
            self._proxy.reporter.report_under(span, self._reports, verdict)
