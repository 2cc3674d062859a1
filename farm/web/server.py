"""The HTTP server."""

import logging
from collections.abc import Sequence
from ipaddress import ip_address

from flask import Flask
from waitress import create_server

from farm.spec.errors import UsageError

_LARGEST_REQUEST = 16 * 1024  # nothing is ever uploaded

log = logging.getLogger(__name__)


def names_of(host: str) -> list[str]:
    """The name by which a browser asks for a server that listens on `host`, unless that is every address."""
    return [] if host in ("0.0.0.0", "::") else [_bracketed(host)]


def listen(app: Flask, host: str, port: int) -> None:
    """Answer requests until interrupted."""
    limits = {"max_request_body_size": _LARGEST_REQUEST, "max_request_header_size": 4 * _LARGEST_REQUEST}
    try:
        server = create_server(app, listen=f"{_bracketed(host)}:{port}", ident="npu-farm", **limits)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error}") from None
    # A name with several addresses gets a server of another class.
    sockets: Sequence[tuple[str, int]] = getattr(server, "effective_listen", None) or [
        (server.effective_host, server.effective_port)
    ]
    for address, bound_port in sockets:
        log.info("Serving on http://%s:%s/", _bracketed(address), bound_port)
        if not ip_address(address).is_loopback:
            log.warning("There is no login: whoever can reach this port can download every model.")
    try:
        server.run()
    finally:
        server.close()


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host and not host.startswith("[") else host
