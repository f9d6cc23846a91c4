"""Asks a person about an alarm, through the user's webhook, while the reply is held."""

import json
from collections.abc import Sequence

from forewarn.auditor import Verdict
from forewarn.base.addresses import web_address
from forewarn.base.progress import log
from forewarn.base.secrets import without_secrets
from forewarn.runs import Run, Step
from forewarn.runs.additions import record_in
from forewarn.runs.reports import Review

_ANSWERS: dict[str, Review] = {"approve": "sound", "refuse": "wrong"}
_STEPS_SHOWN = 20


def question(name: str | None, before: Run, reply: Sequence[Step], verdict: Verdict) -> dict[str, object]:
    """What the webhook is sent. `name` is the id of the run, or else of the reply."""
    steps = {"steps": before.steps[-_STEPS_SHOWN:], "reply": reply}
    return {
        "id": name,
        "step": verdict.judged_step,
        "reason": verdict.reason,
        "risk": verdict.risk,
        "evidence": list(map(vars, verdict.evidence)),
        "task": before.task,
    } | {key: [step.model_dump(exclude_defaults=True) for step in own] for key, own in steps.items()}


class Webhook:
    """Its address may hold a secret, so no message quotes it."""

    def __init__(self, url: str, seconds: float) -> None:
        web_address(url, "--webhook must be a URL, such as https://example.com/approvals")
        self._url, self._seconds = url.strip(), seconds

    async def review(self, asked: dict[str, object]) -> Review | None:
        """None if there is no clear answer in time. The request stays open until the person has answered."""
        import aiohttp

        body, headers = without_secrets(json.dumps(asked)), {"Content-Type": "application/json"}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(self._seconds)) as session,
                session.post(self._url, data=body, headers=headers, allow_redirects=False) as response,
            ):
                answer = str(record_in(await response.read()).get("answer")).strip().lower()
            if response.status == 200 and answer in _ANSWERS:
                return _ANSWERS[answer]
            cause = f'replied with status {response.status}, and not {{"answer": "approve"}} or "refuse"'
        except TimeoutError:
            cause = f"gave no answer in {self._seconds:g} seconds"
        except aiohttp.ClientError as error:
            cause = f"cannot be reached ({type(error).__name__})"
        log.warning(f"warning: the webhook {cause}")
        return None
