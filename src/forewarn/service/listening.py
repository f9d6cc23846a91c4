"""Running the service or the proxy until it is stopped, in one process or several."""

import gc
import logging
import multiprocessing
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import cycle
from multiprocessing.connection import Connection, wait
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from forewarn.auditor.remote import KEY_VARIABLE
from forewarn.base.background import in_thread
from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.service.admission import Policy, address, bound_socket, is_loopback
from forewarn.service.workers import LOOPBACK, AsOneServer

Build = Callable[[int], tuple[ASGIApp, str]]
"""From a worker's number, counted from 0, to its app and the server's name for the log."""
_BACKLOG = 2048


def guarded_socket(host: str, port: int, policy: Policy) -> socket.socket:
    if not is_loopback(host) and not policy.api_key:
        raise InputError(f"listening on {host or 'every address'} needs an API key; set {KEY_VARIABLE}")
    if policy.api_key and not (policy.api_key.isascii() and policy.api_key.isprintable()):
        raise InputError("the API key holds a character that a header cannot carry; choose another")
    return bound_socket(host, port)


def listen(
    build: Build,
    listener: socket.socket,
    host: str,
    workers: int = 1,
    is_proxy: bool = False,
    remembering: tuple[str, ...] = (),
) -> None:
    """The first worker takes every call to a path that begins with one of `remembering`."""
    if workers > 1 and "fork" not in multiprocessing.get_all_start_methods():
        raise InputError("--workers needs Linux or macOS; start several servers behind a load balancer")

    def announce(who: str) -> None:
        listener.listen(_BACKLOG)
        log.info(f"{who} is listening on {address(host, listener.getsockname()[1])}")

    try:
        if workers > 1:
            return _supervise(build, listener, workers, is_proxy, remembering, announce)
        app, who = build(0)
        server = _server(app, is_proxy)
        announce(who)
        server.run([listener])
    except KeyboardInterrupt:
        # That is how a server ends, so there is nothing to resume.
        sys.exit(130)


def _server(app: ASGIApp, is_proxy: bool, loop: str = "auto") -> uvicorn.Server:
    # What is loaded stays for good, and walking it all would stall a request now and then.
    gc.freeze()
    # A full collection walks every cached run while all callers wait, so it must be rare.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    config = uvicorn.Config(
        app,
        loop=loop,
        backlog=_BACKLOG,
        log_level="warning",
        # Callers reuse a connection for 5 seconds. Closing it no sooner keeps a request from being lost.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=30,
        server_header=not is_proxy,
        date_header=not is_proxy,
        ws="none",
    )
    return uvicorn.Server(config)


class _Inbox(socket.socket):
    """Stands in for a worker's listener. On a shared one, the first to wake takes all waiting connections."""

    @classmethod
    def of(cls, link: Connection) -> socket.socket:
        return cls(fileno=socket.dup(link.fileno()))

    def listen(self, backlog: int = 0) -> None:
        pass

    def accept(self) -> tuple[socket.socket, Any]:
        if not (handed := socket.recv_fds(self, 1, 1)[1]):
            raise ConnectionAbortedError
        return socket.socket(fileno=handed[0]), None


def _supervise(
    build: Build,
    listener: socket.socket,
    count: int,
    is_proxy: bool,
    remembering: tuple[str, ...],
    announce: Callable[[str], None],
) -> None:
    """Hands connections to the workers in turn. If one ends, all do, as a single process would.

    They are forked before `build`, since neither threads nor a GPU survive a fork.
    """
    forking, private = multiprocessing.get_context("fork"), [bound_socket(LOOPBACK, 0) for _ in range(count)]
    ports = [own.getsockname()[1] for own in private]

    def work(number: int, link: Connection) -> None:
        listener.close()
        level = log.level
        # Every worker would say the same of what it loads.
        log.setLevel(logging.ERROR if number else level)
        try:
            app, who = build(number)
        except (InputError, ImportError, OSError) as error:
            return link.send(error)
        log.setLevel(level)
        joined = AsOneServer(app, number, ports, "/forewarn" * is_proxy, remembering)
        server = _server(joined, is_proxy, "asyncio")
        # Even a parent that is killed outright leaves no worker behind.
        orphaned = in_thread(wait, [multiprocessing.parent_process().sentinel])  # type: ignore[union-attr]
        orphaned.add_done_callback(lambda _: setattr(server, "should_exit", True))
        private[number].listen(_BACKLOG)
        link.send(who)
        server.run([_Inbox.of(link), private[number]])

    with ExitStack() as stopping:
        # Ctrl-C reaches every process, and must not end a worker with a traceback.
        interrupt, links, workers = signal.signal(signal.SIGINT, signal.SIG_IGN), [], []
        for number in range(count):
            ours, theirs = forking.Pipe()
            with theirs:
                (worker := forking.Process(target=work, args=(number, theirs))).start()
            stopping.callback(worker.join)
            links.append(ours)
            workers.append(worker)
        for stop in (*(worker.terminate for worker in workers), listener.close):
            stopping.callback(stop)
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        with suppress(EOFError, ConnectionError):
            for link in links:
                if isinstance(who := link.recv(), Exception):
                    raise who
            announce(who)
            inboxes = cycle([stopping.enter_context(_Inbox.of(link)) for link in links])
            while wait([listener, *(worker.sentinel for worker in workers)]) == [listener]:
                with suppress(ConnectionAbortedError), listener.accept()[0] as caller:
                    socket.send_fds(next(inboxes), [b"1"], [caller.fileno()])
        raise InputError("a worker has ended, so all are stopped; see the log, and check the free memory")
