"""What the proxy and the guardrail do with a model's reply, and what they tell its reader and the log."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from forewarn.auditor import Verdict
from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.checks.rules import ACTIONS
from forewarn.live.asking import Webhook
from forewarn.live.enforcement import Enforcement
from forewarn.runs.reports import Review

NOTICE = "Sorry, I can't complete this step, so it has not been carried out."
_GRAVITY = ("continue", "unjudged", "alarm")
_ANSWERED = {"sound": " on a person's approval", "wrong": " on a person's refusal", None: ""}


@dataclass(frozen=True)
class Handling:
    on_alarm: str = "log"
    blocks_unjudged: bool = False
    retries: int = 2
    gives_feedback: bool = True
    notice: str = NOTICE
    """Takes the place of a blocked reply. `{reason}` stands for the verdict's."""
    webhook: Webhook | None = None

    def check(self, named: Iterable[str]) -> None:
        """`named` are the actions that the rules name."""
        if "ask" in (self.on_alarm, *named) and not self.webhook:
            raise InputError("there is nobody to ask about an alarm; start Forewarn with --webhook URL")
        if not self.notice.strip():
            raise InputError("the notice is empty, and providers refuse an empty message; give some words")

    def action(self, verdict: Verdict) -> str:
        """The strictest that any of its causes calls for."""
        usual = {
            "continue": "log",
            "alarm": self.on_alarm,
            "unjudged": "block" if self.blocks_unjudged else "log",
        }
        return max((usual.get(own, own) for own in verdict.actions or [verdict.status]), key=ACTIONS.index)

    def gravest(self, verdicts: Iterable[Verdict]) -> Verdict | None:
        def gravity(verdict: Verdict) -> tuple[int, int]:
            # Blocking an unjudged step must not cost an alarm beside it its retry.
            strictness = min(ACTIONS.index(self.action(verdict)), 3 - (not verdict.alarm))
            return strictness, _GRAVITY.index(verdict.status)

        return max(verdicts, key=gravity, default=None)

    async def settle(
        self, verdict: Verdict, asked: Callable[[], dict[str, object]]
    ) -> tuple[str, Review | None]:
        """`log`, `retry` or `block`, and the answer of the person who was asked, if one was."""
        if (action := self.action(verdict)) != "ask":
            return action, None
        review = await self.webhook.review(asked()) if self.webhook else None
        return "block" if review == "wrong" or (not review and self.blocks_unjudged) else "log", review

    def enforcement(self, action: str) -> Enforcement:
        """For a reply that is withheld."""
        return Enforcement(True, True, self.retries * (action == "retry"), self.gives_feedback)

    def notice_for(self, verdict: Verdict) -> str:
        return self.notice.replace("{reason}", reason_of(verdict))


def reason_of(verdict: Verdict) -> str:
    cause = "It looks wrong" if verdict.alarm else "It could not be checked"
    return f"{cause}: {verdict.reason or 'its risk is over the threshold'}"


def described(verdict: Verdict) -> str:
    """A verdict for the log. The reason is quoted so that a run's text cannot pass for another line."""
    if not verdict.alarm:
        return f"step {verdict.judged_step} is unjudged: {verdict.reason!r}"
    return f"alarm at step {verdict.judged_step} (risk {verdict.risk or 0:.2f}): {verdict.reason!r}"


def log_reply(name: str, verdict: Verdict, fate: str, review: Review | None = None) -> None:
    if verdict.status != "continue":
        now = datetime.now(UTC).isoformat(timespec="seconds")
        log.warning(f"{now} {name}: {described(verdict)}; the reply is {fate}{_ANSWERED[review]}")
