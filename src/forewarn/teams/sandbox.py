"""Running generated Python in a child process, with limits. It guards against accidents, not malice."""

import math
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from forewarn.base.errors import InputError

# The child sets its own limits, because `preexec_fn` is unsafe beside threads.
_RUNNER = """
import resource, sys
seconds, memory = map(int, sys.argv[1:])
for limit, size in (("CPU", seconds), ("AS", memory), ("FSIZE", 2**24), ("CORE", 0)):
    resource.setrlimit(getattr(resource, "RLIMIT_" + limit), (size, size))
proof, finished = sys.stdin.readline(), open("finished", "w")
exec(compile(open("program.py", "rb").read(), "program.py", "exec"), {"__name__": "program"})
finished.write(proof)
finished.close()
"""


@dataclass(frozen=True)
class Sandbox:
    seconds: float = 10
    megabytes: int = 1024

    def __post_init__(self) -> None:
        if sys.platform != "linux":
            raise InputError("generated code runs only on Linux, where its memory can be limited")
        if not self.passes("pass"):
            raise InputError(
                f"Python cannot start within {self.seconds:g} seconds and {self.megabytes} MB; allow more"
            )

    def passes(self, program: str) -> bool:
        """Whether it runs to its end. Exiting early with status 0 is not enough."""
        proof = secrets.token_hex(16)
        limits = [str(math.ceil(self.seconds)), str(self.megabytes * 2**20)]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            Path(folder, "program.py").write_text(program, encoding="utf-8", errors="replace")
            with subprocess.Popen(
                [sys.executable, "-I", "-c", _RUNNER, *limits],
                cwd=folder,
                # Nothing of this process's environment, which holds API keys.
                env={"HOME": folder, "TMPDIR": folder, "OMP_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            ) as child:
                try:
                    with suppress(subprocess.TimeoutExpired):
                        child.communicate(proof.encode(), self.seconds)
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)
            finished = Path(folder, "finished")
            return finished.is_file() and finished.read_bytes() == proof.encode()
