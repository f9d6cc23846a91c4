"""An auditor from whatever names one."""

import re
from os import PathLike

from forewarn.auditor.auditor import Auditor
from forewarn.auditor.remote import RemoteAuditor
from forewarn.auditor.watching import Judge
from forewarn.errors import InputError


def as_judge(auditor: Judge | str | PathLike[str], timeout: float = 30) -> Judge:
    """`auditor` is the address of `forewarn serve`, an auditor's folder, or an auditor."""
    if isinstance(auditor, str) and "://" in auditor:
        return RemoteAuditor(auditor, timeout=timeout)
    if isinstance(auditor, str) and re.fullmatch(r"[\w.-]+:\d+(/.*)?", auditor):
        raise InputError(f"{auditor} looks like an address; write http://{auditor}")
    if isinstance(auditor, str | PathLike):
        auditor = Auditor.load(auditor)
    if not callable(getattr(auditor, "judge", None)):
        raise InputError(f"a {type(auditor).__name__} is no auditor; give an address, a folder or an Auditor")
    # Hashing the weights is slow, and should not delay the first run's end.
    getattr(auditor, "version", None)
    return auditor
