"""The queue of lines to append to the proxy's recording. While the disk is full they wait in memory."""

import tempfile
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from forewarn.base.errors import first_line
from forewarn.base.files.journals import append_line
from forewarn.base.progress import log

MOST_CHARACTERS = 128_000_000


class Backlog:
    def __init__(self, path: Path) -> None:
        self.path, self.failure, self.dropped = path, "", 0
        self._lines = deque[str]()
        self._added = self._written = 0
        self._writer = ThreadPoolExecutor(1, "forewarn-record")

    def __len__(self) -> int:
        return len(self._lines)

    def add(self, line: str) -> bool:
        """False if there is no room for it."""
        if self._added - self._written + len(line) > MOST_CHARACTERS:
            if not self.dropped:
                log.error("error: too much is waiting for the disk, so new replies are not recorded")
            self.dropped += 1
            return False
        self._added += len(line)
        self._lines.append(line)
        return True

    def flush(self) -> Future[None]:
        return self._writer.submit(self._write)

    def close(self) -> None:
        """What the file still cannot take goes to the temporary folder, which may be on another disk."""
        self.flush()
        self._writer.shutdown()
        if not self._lines:
            return
        try:
            with tempfile.NamedTemporaryFile(
                "wb", prefix="forewarn-", suffix=".jsonl", delete=False
            ) as spare:
                spare.writelines(line.encode("utf-8", "backslashreplace") for line in self._lines)
            log.error(f"error: {len(self)} lines are in {spare.name}; add them to the end of {self.path}")
        except OSError as error:
            log.error(f"error: {len(self)} lines of the recording are lost ({first_line(error)})")

    def _write(self) -> None:
        try:
            while self._lines:
                append_line(self.path, self._lines[0])
                self._written += len(self._lines.popleft())
        except OSError as error:
            if not self.failure:
                cause = error.strerror or first_line(error)
                self.failure = f"cannot add to {self.path} ({cause}), so new lines wait in memory"
                log.error(f"error: {self.failure}")
        else:
            if self.failure:
                log.info(f"{self.path} is up to date again")
            self.failure = ""
