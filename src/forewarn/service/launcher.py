"""Starts vLLM engines one after another, watches them, and stops them all on exit."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.models.hub import find_file
from forewarn.pipelines.export import vllm_rank
from forewarn.service.admission import address, bound_socket, is_loopback
from forewarn.service.engines import Fleet

_LOG_LINES = 80
_STOP_SECONDS = 20
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PR_SET_PDEATHSIG = 1


class _Child:
    def __init__(self, fleet: Fleet, name: str, vllm: str, logs: Path) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self.name, self.log_file = name, logs / f"{name}.log"
        # Linux then ends the engine even if the launcher is killed outright.
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        with self.log_file.open("wb") as output:
            self.process = subprocess.Popen(
                [vllm, *fleet.arguments(name)],
                env=os.environ | fleet.environment(name),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=prctl and (lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)),
            )

    def failure(self, cause: str) -> InputError:
        lines = self.log_file.read_text(encoding="utf-8", errors="replace").splitlines()
        # vLLM's last traceback only says that the cause is further up.
        causes = [line for line in lines[:-_LOG_LINES] if "Error: " in line][:5]
        log.error("\n".join([f"--- the log of {self.name} ---", *causes, *lines[-_LOG_LINES:]]))
        return InputError(f"the engine {self.name} {cause}; its whole log is {self.log_file}")

    def signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)


def _check_inputs(fleet: Fleet, vllm: str) -> None:
    if not shutil.which(vllm):
        raise InputError(f"cannot find the program {vllm}; install the `vllm` extra, or give it as --vllm")
    if not is_loopback(fleet.host) and not os.environ.get("VLLM_API_KEY"):
        raise InputError(f"listening on {fleet.host} needs an API key; set VLLM_API_KEY")
    for name, engine in fleet.running.items():
        bound_socket(fleet.host, engine.port).close()
        for alias, path in engine.loaded_adapters.items():
            if not Path(path).is_dir() or not find_file(path, "adapter_config.json"):
                raise InputError(
                    f"there is no adapter in {path}; export one there, or set "
                    f"engines.{name}.adapters.{alias} to its folder or to null"
                )
            if (rank := vllm_rank(path)) > engine.options.get("max-lora-rank", 16):
                raise InputError(f"the adapter {path} needs engines.{name}.options.max-lora-rank={rank}")


def _healthy(url: str) -> bool:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health", timeout=5):
            return True
    except (OSError, HTTPException):
        return False


def _stop(children: list[_Child]) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    for child in children:
        child.signal_group(signal.SIGTERM)
    deadline = time.monotonic() + _STOP_SECONDS
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(max(0, deadline - time.monotonic()))
        # Its workers hold the GPU, and may outlive it.
        child.signal_group(signal.SIGKILL)
        child.process.wait()


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    # `nohup` ignores a hang-up so that the engines outlive the terminal.
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    heeded = (signal.SIGINT, signal.SIGTERM) if under_nohup else _STOP_SIGNALS
    earlier = {number: signal.signal(number, signal.default_int_handler) for number in heeded}
    try:
        yield
    except KeyboardInterrupt:
        log.info("The engines have stopped")
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def run_fleet(fleet: Fleet, vllm: str, logs: Path) -> None:
    """Starts them in turn: an engine sizes its cache by the free GPU memory, which another start changes."""
    _check_inputs(fleet, vllm)
    children: list[_Child] = []
    reached = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(fleet.host, fleet.host)
    with _signals_interrupt(), ExitStack() as stack:
        stack.callback(_stop, children)
        for name, engine in fleet.running.items():
            children.append(child := _Child(fleet, name, vllm, logs))
            log.info(f"{name}: starting, with its log in {child.log_file}")
            url, deadline = address(reached, engine.port), time.monotonic() + fleet.start_seconds
            while not _healthy(url):
                _watch(children)
                if time.monotonic() > deadline:
                    raise child.failure(f"was not healthy within start_seconds ({fleet.start_seconds:g})")
            log.info(f"{name}: healthy at {url}/v1")
        log.info("All engines are healthy. Ctrl-C stops them")
        while True:
            _watch(children)


def _watch(children: list[_Child]) -> None:
    time.sleep(0.25)
    for child in children:
        if (status := child.process.poll()) is not None:
            raise child.failure(f"exited with status {status}")
