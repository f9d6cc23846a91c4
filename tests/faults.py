"""Running a command in a process in which a fault strikes once any file reaches a size."""

import io
import multiprocessing
import os
import resource
import signal
import sys

from forewarn.cli import main

# The handler of the signal for that size, an exit status and a remedy. An ignored signal fails the write.
FAULTS = {
    "full": (signal.SIG_IGN, 2, "free space"),
    "killed": (lambda *_: os.kill(os.getpid(), signal.SIGKILL), -9, ""),
    "interrupted": (signal.default_int_handler, 130, "repeat the command"),
}
# Forks of one process, so that the libraries load once.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    ["forewarn.pipelines.quickstart", "forewarn.pipelines.solver_team", "openai"]
)


def _struck(arguments, folder, fault, size, pipe):
    os.chdir(folder)
    sys.dont_write_bytecode, sys.stdout, sys.stderr = True, io.StringIO(), io.StringIO()
    signal.signal(signal.SIGXFSZ, FAULTS[fault][0])
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    try:
        main(arguments)
    except Exception as error:
        sys.stderr.write(f"Traceback: {error!r}")
        sys.exit(1)
    finally:
        pipe.send(sys.stderr.getvalue()[-4000:])


def strike(arguments, folder, fault, size):
    ours, theirs = _processes.Pipe()
    process = _processes.Process(target=_struck, args=(arguments, folder, fault, size, theirs))
    process.start()
    process.join(120)
    process.kill()
    said = ours.recv() if ours.poll() else ""
    _, status, remedy = FAULTS[fault]
    assert process.exitcode == status and remedy in said, (fault, process.exitcode, said)
