"""Warnings that a gate's checker may be wrong: it contradicts itself, fails, or flags nearly every draft."""

import re
import threading
from collections import deque

from forewarn.base.progress import log
from forewarn.live.attempts import Check, Finding, reasons_for

CONTRADICTS = "its rationale contradicts its flag"
NEARLY_ALL = 0.9
TEST_IT = "test the checker with `forewarn eval checker`"
_FEWEST_DRAFTS, _LATEST_DRAFTS = 4, 40
# Shared, so that a gate can still be copied.
_lock = threading.Lock()

# As the whole noun, and not as in "error handling".
_FAULT = (
    r"(?:errors?|mistakes?)(?=\s*(?:$|[^\w\s-])| (?:in|of|as|because|since|here|by|when|that|found|is|was)\b)"
)
# Only a sentence that opens with its verdict, since "nothing shows that the draft is wrong" gives none.
_OPENS = r"(?:^|[.!] )(?:(?:so|thus|hence|therefore|yes|no),? )?(?:the|this) (?:draft|message) "
_DENIES = re.compile(
    rf"{_OPENS}(?:(?:does(?: not|n[’']t) (?:really |actually )?(?:make|contain|have|commit|show)"
    r"|is free (?:of|from)|(?:makes|contains|has) no) "
    rf"(?:th(?:is|e|at)|an?|any|such(?: an?)?)? ?(?:(?:kind|type) of |specific |specified )?{_FAULT}\b"
    r"(?! in\b)|is (?:correct|right|sound)(?=\.|$))"
    # A further sentence might name an error elsewhere.
    rf"|^(?:there (?:is|are) )?no (?:such )?(?:errors?|mistakes?)(?: (?:in|was|were|found)\b[\w ]*)?\.?$",
    re.IGNORECASE,
)
_AFFIRMS = re.compile(
    rf"{_OPENS}(?:(?:does |really |indeed )*(?:makes?|contains?|commits?) (?:this|the|an?) {_FAULT}\b"
    r"|is (?:incorrect|wrong)\b)",
    re.IGNORECASE,
)
_QUALIFIES = re.compile(
    r"\b(?:but|however|although|though|except|yet|while|if|whether|should)\b", re.IGNORECASE
)


def contradicts(rationale: str, flag: bool) -> bool:
    """Only a plain statement in English counts, with no "but" to it."""
    denies, affirms = (bool(pattern.search(rationale.strip())) for pattern in (_DENIES, _AFFIRMS))
    return denies != affirms and denies == flag and not _QUALIFIES.search(rationale)


def contradictions(finding: Finding) -> list[Check]:
    return [check for check in finding.checks if check.rationale.startswith(CONTRADICTS)]


class Fitness:
    """Watches a gate's latest findings. It only warns, since the drafts may really all be wrong."""

    def __init__(self) -> None:
        self._flags, self._warned = deque[bool](maxlen=_LATEST_DRAFTS), set[str]()

    def count(self, is_flagged: bool) -> None:
        with _lock:
            self._flags.append(is_flagged)
            # Once at most half of the drafts are flagged, the warning may be given again.
            if sum(self._flags) <= len(self._flags) / 2:
                self._warned.discard("silence")

    def note(self, finding: Finding, is_delivered: bool) -> None:
        if finding.status != "unjudged":
            self.count(finding.status == "flagged")
        elif not (is_delivered or contradictions(finding)):
            cause = reasons_for(finding)[0]
            self._warn("withheld", f"a draft is withheld because it is unjudged: {cause[:300]!r}")
        for check in contradictions(finding):
            self._warn("contradiction", f"a check is unjudged, since {check.rationale[:300]!r}; {TEST_IT}")

    def warn_of_silence(self) -> None:
        """Called as a message is rejected. With the gate's default retries, the first loss is enough."""
        with _lock:
            flagged, total = sum(self._flags), len(self._flags)
        if total >= _FEWEST_DRAFTS and flagged >= NEARLY_ALL * total:
            self._warn(
                "silence",
                f"{flagged} of the last {total} drafts were flagged, which may silence the team; if they are "
                f"sound, {TEST_IT}, or calibrate the auditor again",
            )

    def _warn(self, kind: str, message: str) -> None:
        with _lock:
            is_new = kind not in self._warned
            self._warned.add(kind)
        if is_new:
            log.warning(f"warning: {message}")
