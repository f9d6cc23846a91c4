"""Starts one of Forewarn's servers in a child process on loopback, for benchmarks and examples."""

import gc
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from forewarn.base.background import in_thread
from forewarn.base.errors import InputError


@contextmanager
def listening(command: str, *options: str) -> Iterator[tuple[int, psutil.Process]]:
    """Runs `forewarn COMMAND` on a free port, and gives that port and the process."""
    arguments = [sys.executable, "-m", "forewarn", command, "--port", "0", "--api-key", "", *options]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            said = ""
            for said in process.stderr:
                if port := re.search(r"is listening on .*:(\d+)", said):
                    in_thread(process.stderr.read)
                    yield int(port[1]), psutil.Process(process.pid)
                    return
            raise InputError(f"`forewarn {command}` did not start: {said.strip().removeprefix('error: ')}")
        finally:
            process.kill()


@contextmanager
def no_collection() -> Iterator[None]:
    """Turns off garbage collection, whose pauses in the callers would count as the server's time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
