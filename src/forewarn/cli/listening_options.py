"""The options that `serve` and `proxy` share."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from forewarn.auditor.remote import KEY_VARIABLE
from forewarn.cli.options import option
from forewarn.live.asking import Webhook
from forewarn.live.handling import NOTICE, Handling

if TYPE_CHECKING:
    from forewarn.service.admission import Policy
    from forewarn.service.tracing.reporter import Reporter

_network, _reports = partial(option, panel="Network"), partial(option, panel="Send verdicts to")
_held = partial(option, panel="Withheld replies")

Port = Annotated[int, _network("The port to listen on.", min=0, max=65535)]


@dataclass(frozen=True)
class Listening:
    host: Annotated[str, _network("Any address but loopback needs an API key.")] = "127.0.0.1"
    api_key: Annotated[str | None, _network("The key that callers must send.", envvar=KEY_VARIABLE)] = None
    workers: Annotated[int, _network("Processes, each with its own copy of the auditor.", min=1, max=256)] = 1
    max_pending: Annotated[int, _network("A worker's requests in progress before a 429.", min=1)] = 256
    max_request_mb: Annotated[float, _network("A larger request gets a 413.", min=0.001)] = 8
    phoenix: Annotated[str | None, _reports("Phoenix's address, for annotations.")] = None
    langfuse: Annotated[str | None, _reports("Langfuse's address, for scores.")] = None
    otlp: Annotated[str | None, _reports("An OTLP address, for spans in the agent's trace.")] = None

    def policy(self) -> "Policy":
        from forewarn.service.admission import Policy

        return Policy(
            (self.api_key or "").strip() or None, round(self.max_request_mb * 1e6), self.max_pending
        )

    def reporter(self) -> "Reporter | None":
        from forewarn.service.tracing.sinks import reporter_for

        return reporter_for(self.phoenix, self.langfuse, self.otlp)


@dataclass(frozen=True)
class Withholding:
    notice: Annotated[str, _held("The text in place of a blocked reply. It may hold {reason}.")] = NOTICE
    webhook: Annotated[str | None, _held("Where to ask a person about an alarm.")] = None
    ask_timeout: Annotated[float, _held("Seconds that the person has to answer.", min=0.01)] = 300

    def handling(self, **choices: Any) -> Handling:
        webhook = Webhook(self.webhook, self.ask_timeout) if self.webhook else None
        return Handling(notice=self.notice, webhook=webhook, **choices)
