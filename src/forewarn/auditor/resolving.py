"""Turning an address, a folder, a scorer or a user's object into an auditor."""

import re
from os import PathLike
from typing import Any

from forewarn.auditor.auditor import Auditor
from forewarn.auditor.own_scorers import OwnScorer, has_method
from forewarn.auditor.remote import RemoteAuditor
from forewarn.auditor.watching import AnyAuditor
from forewarn.base.deadlines import USUAL_SECONDS
from forewarn.base.errors import InputError
from forewarn.base.user_code import ignoring_unknown_keywords


class _OwnJudge:
    """A user's object with `judge(task, steps)`, made to accept all of an auditor's keywords."""

    def __init__(self, own: Any) -> None:
        self._own, self.judge = own, ignoring_unknown_keywords(own.judge)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_own"), name)


def resolve_auditor(
    auditor: AnyAuditor | OwnScorer | str | PathLike[str], timeout: float = USUAL_SECONDS
) -> AnyAuditor:
    """`auditor` is the address of `forewarn serve`, whatever `Auditor.load` takes, an auditor or a scorer."""
    if isinstance(auditor, str) and "://" in auditor:
        return RemoteAuditor(auditor, timeout=timeout)
    if isinstance(auditor, str) and re.fullmatch(r"[\w.-]+:\d+(/.*)?", auditor):
        raise InputError(f"{auditor} looks like an address; write http://{auditor}")
    if isinstance(auditor, str | PathLike):
        auditor = Auditor.load(auditor)
    if has_method(auditor, "score") and not has_method(auditor, "judge"):
        auditor = Auditor(auditor)
    if not has_method(auditor, "judge"):
        raise InputError(
            f"a {type(auditor).__name__} is no auditor; give an address, a folder, an Auditor or a scorer"
        )
    # Hashing the weights is slow, and should not delay the first run's end.
    getattr(auditor, "version", None)
    return auditor if isinstance(auditor, Auditor | RemoteAuditor | _OwnJudge) else _OwnJudge(auditor)
