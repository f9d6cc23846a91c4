"""Watching a served auditor's folder, and putting a new auditor in service once its files are whole."""

import gc
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from forewarn.auditor import Auditor
from forewarn.auditor.folder import SETTINGS_FILE, trees_hash
from forewarn.base.background import in_thread
from forewarn.base.errors import InputError, with_kind
from forewarn.base.progress import log
from forewarn.scorers.guarded import guarded
from forewarn.service.health import PROBE
from forewarn.service.served import ServedAuditor

LOOK_SECONDS, _RETRY_SECONDS = 0.5, 30

Stamps = dict[Path, tuple[int, int, int]]


def following(folder: Path, load: Callable[[], Auditor], most_calls: int) -> ServedAuditor:
    """Loads an auditor. A thread calls `load` again whenever `folder`, if it is one, is replaced."""
    stamps, served = _stamps(folder), ServedAuditor(load(), most_calls)
    if folder.is_dir():
        in_thread(Follower(folder, load, served, stamps).follow)
    return served


def _stamps(folder: Path) -> Stamps:
    """Empty while files come and go."""
    with suppress(OSError):
        found = {path: path.stat() for path in (*folder.glob("*"), *folder.glob("*/*")) if path.is_file()}
        return {path: (it.st_ino, it.st_size, it.st_ctime_ns) for path, it in found.items()}
    return {}


class Follower:
    def __init__(
        self, folder: Path, load: Callable[[], Auditor], served: ServedAuditor, loaded: Stamps
    ) -> None:
        self._folder, self._load, self._served = folder, load, served
        self._loaded = self._seen = self._refused = loaded
        self._retry_at, self._cause = 0.0, ""

    def follow(self) -> None:
        while True:
            time.sleep(LOOK_SECONDS)
            self.look()

    def look(self) -> None:
        before, self._seen, settings = self._seen, _stamps(self._folder), self._folder / SETTINGS_FILE
        # New weights under the old settings would have the wrong threshold, and none would be untrained.
        if self._seen != before or self._seen.get(settings) in (None, self._loaded.get(settings)):
            return
        # Its engine may since have been restarted on the new weights.
        is_due = self._served.now.auditor.scorer.server and time.monotonic() > self._retry_at
        if self._seen == self._refused and not is_due:
            return
        try:
            self._take(self._checked(self._load()))
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, InputError) else with_kind(error)
            if (self._seen, cause) != (self._refused, self._cause):
                self._served.swaps["refused"] += 1
                log.warning(f"warning: auditor {self._served.version} stays in service: {cause}")
            self._refused, self._retry_at, self._cause = self._seen, time.monotonic() + _RETRY_SECONDS, cause
        if gc.get_freeze_count():
            # The auditor that is no longer needed was frozen with the rest at the start.
            gc.unfreeze()
            gc.collect()
            gc.freeze()

    def _checked(self, new: Auditor) -> Auditor:
        old = self._served.now.auditor
        if new.settings.trees not in (None, trees_hash(self._folder)):
            raise InputError(f"the {SETTINGS_FILE} in {self._folder} was written for other trees")
        if new.risk_version == old.risk_version:
            # Only the threshold is new, so the runs in the old scorer's cache need not be read again.
            return old.with_settings(new.settings)
        # A user's scorer may be made for their own kind of step, and then the old one cannot judge it either.
        score = guarded(new.scorer.score, PROBE)
        if score.risk is None and guarded(old.scorer.score, PROBE).risk is not None:
            raise InputError(f"the one in {self._folder} cannot judge a test step ({score.reason})")
        return new

    def _take(self, new: Auditor) -> None:
        served, old = self._served, self._served.now.auditor
        # Calls that are queued for the event loop must have ended before a slow auditor can get one.
        served.is_quick &= new.scorer.is_quick
        time.sleep(LOOK_SECONDS)
        if _stamps(self._folder) != self._seen:
            served.is_quick = old.scorer.is_quick
            return
        served.swap(new)
        self._loaded = self._seen
        log.info(f"Auditor {new.version} is in service, in place of {old.version}")
        while old.scorer is not new.scorer and 0 < old.scorer.turns.stalled_seconds < _RETRY_SECONDS:
            time.sleep(LOOK_SECONDS)
