"""The HTTP server."""

import logging
import socket
from ipaddress import ip_address

from flask import Flask
from waitress.server import create_server

from farm.spec.errors import UsageError

_LARGEST_BODY = 16 * 1024  # nothing is ever uploaded

log = logging.getLogger(__name__)


def names_of(host: str) -> list[str]:
    """The name by which a browser asks for a server that listens on `host`, unless that is every address."""
    return [] if host in ("0.0.0.0", "::") else [_bracketed(host)]


def listen(app: Flask, host: str, port: int) -> None:
    """Answer requests until interrupted."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    address, bound_port, *_ = listener.getsockname()
    server = create_server(app, sockets=[listener], ident="npu-farm", max_request_body_size=_LARGEST_BODY)
    log.info("Serving on http://%s:%s/", _bracketed(address), bound_port)
    if not ip_address(address).is_loopback:
        log.warning("There is no login: whoever can reach this port can download every model.")
    try:
        server.run()
    finally:
        server.close()


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host and not host.startswith("[") else host
