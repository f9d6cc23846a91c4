"""The options of `serve` and `proxy` for a reply that is held for a person, or blocked."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from forewarn.cli.options import option
from forewarn.live.asking import Webhook
from forewarn.live.handling import NOTICE, Handling

_held = partial(option, panel="Withheld replies")


@dataclass(frozen=True)
class Withholding:
    notice: Annotated[str, _held("The text in place of a blocked reply. It may hold {reason}.")] = NOTICE
    webhook: Annotated[str | None, _held("Where to ask a person about an alarm.")] = None
    ask_timeout: Annotated[float, _held("Seconds that the person has to answer.", min=0.01)] = 300

    def handling(self) -> Handling:
        return Handling(
            notice=self.notice, webhook=Webhook(self.webhook, self.ask_timeout) if self.webhook else None
        )
