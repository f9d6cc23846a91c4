"""One request through the proxy: ask the model, judge its reply, and pass, retry or block it."""

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from urllib.parse import parse_qsl, quote

from starlette.datastructures import Headers
from starlette.types import Scope

from forewarn.auditor import Verdict
from forewarn.base.errors import with_kind
from forewarn.base.progress import log
from forewarn.base.secrets import callers_secrets, secret_in, without_secrets
from forewarn.live.asking import question
from forewarn.live.attempts import AUDITOR, RULES, Attempt, finding_of
from forewarn.live.handling import Handling, log_reply, reason_of
from forewarn.rectifier.fitness import Fitness
from forewarn.runs import Run, Step
from forewarn.runs.additions import PROXY_SOURCE, record_in
from forewarn.runs.pieces import FOLLOWS
from forewarn.runs.reports import Review, reviewed
from forewarn.service.admission import keys_in
from forewarn.service.exchanges import reply_steps, unread_in
from forewarn.service.guard import SMALL_BYTES, Guard, off_loop_if
from forewarn.service.histories import Histories, History
from forewarn.service.memory import CUT, Memory
from forewarn.service.metrics import ProxyMetrics
from forewarn.service.proxy.apis import Api, Responses
from forewarn.service.proxy.chains import Chains
from forewarn.service.proxy.deliveries import ACTION_HEADER, MALFORMED, Caller, Stream, Whole
from forewarn.service.proxy.events import Json, Unusable
from forewarn.service.proxy.recorder import Place, Recorder, shifted
from forewarn.service.proxy.upstream import GROUP_HEADER, Upstream
from forewarn.service.tracing.reporter import Reporter

RUN_HEADER, REASON_HEADER, VERSION_HEADER = "x-forewarn-run", "x-forewarn-reason", "x-forewarn-version"
# Some servers allow all of a reply's headers only 4 kB.
_REASON_BYTES, _PLAIN = 500, " !\"#$&'()*,/:;<=>?@[]"
# The feedback made the request too long, or unfit for this server. That is not the client's error.
_NOTE_REFUSED = (400, 413, 422)
_ALREADY_SAID = "Only its opening text has reached the user, so do not say that again."
_MOST_BEHIND = 4
_SECRET_NAME = re.compile(r"(?<!idempotency-)key|token|secret", re.IGNORECASE)


@dataclass
class Proxy:
    """The proxy's settings and state, which all requests share."""

    upstream: Upstream
    metrics: ProxyMetrics
    guard: Guard | None = None
    recorder: Recorder | None = None
    reporter: Reporter | None = None
    handling: Handling = field(default_factory=Handling)
    most_reply_bytes: int = 64_000_000
    chains: Chains = field(default_factory=Chains)
    histories: Histories = field(default_factory=partial(Histories, PROXY_SOURCE))
    memory: Memory = field(default_factory=Memory)
    background: set[asyncio.Task[None]] = field(default_factory=set)
    fitness: Fitness = field(default_factory=Fitness)

    @property
    def enforces(self) -> bool:
        return bool(self.guard and {self.handling.on_alarm, *self.guard.actions} - {"log"})


class Exchange:
    """One request to a model's API, with every retry that it takes."""

    def __init__(self, proxy: Proxy, api: type[Api], scope: Scope, body: bytes, caller: Caller) -> None:
        self._proxy, self._scope, self._body, self._caller = proxy, scope, body, caller
        self._api, self._items, self._gap = api({}), list[object](), "the request cannot be read as JSON"
        self._before = self._whole = Run(id="request", task="", steps=[], source=PROXY_SOURCE)
        self._history: History | None = None
        self._place: Place | None = None
        self._latest: tuple[Json | None, list[list[Step]] | None] = None, None
        """The reply that was last read, with the steps of its choices."""
        self._size, self._withheld = len(body), list[Attempt]()
        self._reports, self._follows, self._unsent = 0, None, ""
        self._headers, query = Headers(scope=scope), parse_qsl(scope["query_string"].decode("latin-1"))
        named = (pair for pair in (*query, *self._headers.items()) if _SECRET_NAME.search(pair[0]))
        self._secrets = tuple(
            starmap(secret_in, [*(("token", key) for key in keys_in(self._headers)), *named])
        )

    async def run(self) -> None:
        callers_secrets.set(self._secrets)
        await self._read_request()
        recorder, history = self._proxy.recorder, self._history
        # Starlette reads a header as Latin-1, and clients write UTF-8.
        group = (
            self._headers.get(GROUP_HEADER, "").encode("latin-1").decode(errors="backslashreplace").strip()
        )
        placed = (
            recorder.place(history, self._follows, group or None) if recorder and history else nullcontext()
        )
        with placed as self._place:
            self._caller.extra |= {RUN_HEADER: self._place.run} if self._place else {}
            await self._converse()

    async def _read_request(self) -> None:
        is_large, api = len(self._body) > SMALL_BYTES, self._api
        # The parser holds the interpreter's lock throughout, so a thread would let no other request on.
        api.request = asked = record_in(self._body)
        if not asked:
            return
        try:
            if isinstance(api, Responses):
                self._follows = asked.get("previous_response_id")
                api.request, self._items, self._gap = self._proxy.chains.resolve(asked)
                self._body = self._body if api.request is asked else json.dumps(api.request).encode()
            else:
                self._items, self._gap = list(asked["messages"]), ""
            self._unsent = self._gap
            history = await off_loop_if(
                is_large, self._proxy.histories.read, self._items, asked, len(self._body)
            )
            self._history, self._before = history, history.run
        except MALFORMED as error:
            self._gap = f"the request cannot be read ({with_kind(error)})"

    async def _converse(self) -> None:
        proxy = self._proxy
        if proxy.guard and self._history:
            # The recording outlasts a restart, and so may know of steps that the memory does not.
            cut = self._history.cut or (CUT if self._place and self._place.number(0) else "")
            self._whole, cut = proxy.memory.recall(self._history, cut)
            self._gap = self._gap or cut
        async with await proxy.upstream.send(self._scope, self._body, True) as response:
            self._refuse_redirect(response.status)
            is_asked = self._api.request.get("stream") and "json" not in response.content_type
            is_stream = response.status < 300 and (is_asked or response.content_type == "text/event-stream")
            parts = (self._api, self._caller, proxy.most_reply_bytes)
            delivery = Stream(*parts, proxy.enforces) if is_stream else Whole(*parts)
            reply = await delivery.read(response)
        self._size += delivery.size
        # A quick auditor's queue has no other limit, so under load the agents do wait for it.
        is_behind = proxy.guard and proxy.guard.is_quick and len(proxy.background) >= _MOST_BEHIND
        if proxy.guard and not (proxy.enforces or is_behind):
            # Only observing, so the agent does not wait for the verdict.
            await self._keep(delivery, reply, [])
            proxy.background.add(task := asyncio.create_task(self._observe(reply, delivery.unread)))
            task.add_done_callback(proxy.background.discard)
        else:
            await self._decide(delivery, reply)
        await delivery.deliver()

    def _refuse_redirect(self, status: int) -> None:
        """A client would follow a redirect, and get a reply that the proxy never sees."""
        if 300 <= status < 400:
            cause = f"the model's server redirects (status {status}); give its new address as --upstream"
            if self._proxy.enforces:
                raise Unusable(cause)
            log.warning(f"warning: a reply goes unseen, since {cause}")

    async def _observe(self, reply: Json, unread: str) -> None:
        verdicts, worst, _ = await self._judge(reply, unread)
        self._report(reply, worst, "passed")
        if self._place and self._proxy.recorder:
            await self._proxy.recorder.add_verdicts(self._place, verdicts)

    async def _decide(self, delivery: Whole, reply: Json) -> None:
        proxy, handling = self._proxy, self._proxy.handling
        while True:
            verdicts, worst, steps = await self._judge(reply, delivery.unread)
            if worst and proxy.enforces and worst.status != "unjudged":
                proxy.fitness.count(worst.alarm)
            action, review = await self._settle(reply, worst, steps) if worst else ("log", None)
            if not worst or action == "log":
                self._report(reply, worst, "passed", review)
                return await self._keep(delivery, reply, verdicts, review=review)
            if not steps:
                self._report(reply, worst, "blocked")
                raise Unusable(handling.notice_for(worst))
            attempt, again = self._attempt(worst, steps, reply, action), None
            attempt.step = reviewed(attempt.step, review)
            self._withheld.append(attempt)
            try:
                await delivery.set_aside(reply)
                again = await self._retry(delivery) if attempt.outcome == "retry" else None
            finally:
                self._report(reply, worst, "blocked" if again is None else "retried", review)
            if again is None:
                break
            reply = again
        attempt.outcome = "reject" if attempt.outcome == "retry" else attempt.outcome
        self._caller.extra[ACTION_HEADER] = "blocked"
        proxy.fitness.warn_of_silence()
        await delivery.announce(reply, notice := handling.notice_for(worst))
        await self._keep(delivery, reply, [], notice)

    async def _settle(
        self, reply: Json, verdict: Verdict, steps: Sequence[Step]
    ) -> tuple[str, Review | None]:
        extra = self._caller.extra
        extra |= {VERSION_HEADER: verdict.version} if verdict.version else {}
        if verdict.status != "continue":
            reason = without_secrets(reason_of(verdict)).encode(errors="replace")[:_REASON_BYTES]
            extra[REASON_HEADER] = quote(reason.decode(errors="ignore").strip(), _PLAIN)

        def asked() -> dict[str, object]:
            # The person sees every choice, since approval lets them all through.
            shown = [step for choice in self._choices(reply) or [[*steps]] for step in choice]
            name = self._place.run if self._place else reply.get("id")
            return question(name, self._whole, shown, self._numbered(verdict))

        action, review = await self._proxy.handling.settle(verdict, asked)
        extra |= {ACTION_HEADER: "approved"} if review == "sound" else {}
        return action, review

    def _attempt(self, verdict: Verdict, steps: Sequence[Step], reply: Json, action: str) -> Attempt:
        proxy, position = self._proxy, len(self._before.steps)
        # Asking again would have the provider run its own tools twice.
        has_effects = any(step.tool_call_id for step in steps) or self._api.has_effects(reply)
        finding = finding_of(verdict, AUDITOR if proxy.guard and proxy.guard.has_auditor else RULES)
        draft, is_last = steps[verdict.judged_step - position], has_effects or not self._history
        return proxy.handling.enforcement(action).attempt(
            finding, position, draft, len(self._withheld), is_last
        )

    async def _retry(self, delivery: Whole) -> Json | None:
        notes = dict.fromkeys(earlier.feedback for earlier in self._withheld)
        note = "\n\n".join([*notes, *[_ALREADY_SAID] * bool(delivery.said)])
        request = self._api.with_feedback(note) if any(notes) else self._api.request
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
        restored = len(self._whole.steps) - len(self._before.steps)
        judged = [[shifted(verdict, -restored) for verdict in own] for own in judged]
        worst = self._proxy.handling.gravest(verdict for verdicts in judged for verdict in verdicts)
        steps = next((own for own, verdicts in zip(choices, judged, strict=True) if worst in verdicts), [])
        return judged[0], worst, steps

    def _choices(self, reply: Json) -> list[list[Step]] | None:
        if self._latest[0] is not reply:
            choices = None
            with suppress(*MALFORMED):
                choices = [reply_steps(own, self._before) for own in self._api.choices(reply)]
            self._latest = reply, choices or None
        return self._latest[1]

    async def _keep(
        self,
        delivery: Whole,
        reply: Json,
        verdicts: list[Verdict],
        notice: str = "",
        review: Review | None = None,
    ) -> None:
        choices, history = self._choices(shown := delivery.shown(reply)), self._history
        if not (choices and history):
            if self._proxy.recorder:
                log.warning("warning: a reply is not recorded, since it or its request cannot be read")
            return
        proxy, reply_id = self._proxy, shown.get("id") if isinstance(shown.get("id"), str) else None
        if proxy.guard:
            proxy.memory.keep(history, self._whole, choices[0], self._gap)
        if isinstance(self._api, Responses) and reply_id:
            proxy.chains.keep(self._api.request, self._items, self._gap, shown, reply, notice)
        if self._place and proxy.recorder:
            # In a stream, the text of withheld drafts may stand before the steps that were judged.
            steps, judged = choices[0], (self._choices(reply) or choices)[0] if self._withheld else choices[0]
            verdicts = [shifted(own, max(0, len(steps) - len(judged))) for own in verdicts]
            alarms = {own.judged_step - len(self._before.steps) for own in verdicts if own.alarm}
            steps = [reviewed(step, review if at in alarms else None) for at, step in enumerate(steps)]
            meta = {key: own for key, own in self._noted().items() if own}
            await proxy.recorder.add(self._place, history, steps, reply_id, verdicts, self._withheld, meta)

    def _noted(self) -> dict[str, object]:
        """What the first line of a run says of how it was seen."""
        version = self._proxy.guard and self._proxy.guard.version
        return {"auditor": version, "incomplete": self._unsent, FOLLOWS: self._unsent and self._follows}

    def _numbered(self, verdict: Verdict) -> Verdict:
        return self._place.numbered(verdict) if self._place else verdict

    def _report(
        self, reply: Json, verdict: Verdict | None, action: str, review: Review | None = None
    ) -> None:
        self._proxy.metrics.actions.labels(action).inc()
        if verdict:
            name = self._place.run if self._place else f"reply {reply.get('id')!r}"
            log_reply(name, self._numbered(verdict), action, review)
        if verdict and self._proxy.reporter:
            span, self._reports = self._headers.get("traceparent", ""), self._reports + 1
            self._proxy.reporter.report_under(span, self._reports, verdict)
