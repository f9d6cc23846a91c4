"""Running the service or the proxy until it is stopped."""

import gc
import socket
import sys

import uvicorn
from starlette.types import ASGIApp

from forewarn.auditor import Auditor
from forewarn.auditor.remote import KEY_VARIABLE
from forewarn.base.errors import InputError
from forewarn.base.progress import log
from forewarn.service.admission import Policy, address, bound_socket, is_loopback


def guarded_socket(host: str, port: int, policy: Policy) -> socket.socket:
    if not is_loopback(host) and not policy.api_key:
        raise InputError(f"listening on {host or 'every address'} needs an API key; set {KEY_VARIABLE}")
    if policy.api_key and not (policy.api_key.isascii() and policy.api_key.isprintable()):
        raise InputError("the API key holds a character that a header cannot carry; choose another")
    return bound_socket(host, port)


def listen(
    app: ASGIApp, listener: socket.socket, host: str, who: str, auditor: object, is_proxy: bool = False
) -> None:
    if isinstance(auditor, Auditor) and auditor.needs_calibration:
        log.warning("warning: the auditor is not calibrated; see `forewarn calibrate`")
    config = uvicorn.Config(
        app,
        log_level="warning",
        # Callers reuse a connection for 5 seconds. Closing it no sooner keeps a request from being lost.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=30,
        server_header=not is_proxy,
        date_header=not is_proxy,
        ws="none",
    )
    listener.listen(config.backlog)
    # What is loaded stays for good, and walking it all would stall a request now and then.
    gc.freeze()
    # A full collection walks every cached run while all callers wait, so it must be rare.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    if isinstance(auditor, Auditor) and auditor.scorer.prefix_cache:
        # A model's pass gives up the interpreter at every operation, and would wait 5 ms to get it back.
        sys.setswitchinterval(0.0005)
    log.info(f"{who} is listening on {address(host, listener.getsockname()[1])}")
    try:
        uvicorn.Server(config).run([listener])
    except KeyboardInterrupt:
        # That is how a server ends, so there is nothing to resume.
        sys.exit(130)
