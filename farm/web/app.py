"""The WSGI application: whom it answers, the headers of every answer, and its errors."""

import logging
import re
from collections.abc import Iterable
from functools import partial
from http import HTTPStatus

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException

from farm.spec.errors import FarmError, UnavailableError, UsageError
from farm.web.downloads import downloads
from farm.web.library import Library, WithheldError
from farm.web.pages import pages
from farm.web.rendering import render

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")

_HOST_NAME = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*|\[[0-9a-f:.]+\]", re.ASCII)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",  # an artifact may be withheld after it was first downloaded
}

log = logging.getLogger(__name__)


def create_app(library: Library, hosts: Iterable[str]) -> Flask:
    """The pages, for requests to loopback or to one of `hosts`.

    Without that list, any site could point a name of its own at this server, and read it from a browser.
    """
    app = Flask(__name__, static_folder=None)
    app.before_request(partial(_check_host, {*LOOPBACK_NAMES, *map(_host_name, hosts)}))
    library.store  # noqa: B018 (a store that cannot be used is refused now, and not at the first request)
    app.extensions["library"] = library
    app.register_blueprint(pages)
    app.register_blueprint(downloads)
    app.after_request(_with_headers)
    app.register_error_handler(HTTPException, _http_error)
    app.register_error_handler(FarmError, _farm_error)
    return app


def _host_name(name: str) -> str:
    if not _HOST_NAME.fullmatch(name.lower()):
        raise UsageError("--allow-host takes a name such as farm.example.com: no scheme, port or wildcard.")
    return name.lower()


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _check_host(names: set[str]) -> Response | None:
    """Flask's TRUSTED_HOSTS would do this, but it matches neither an IPv6 address nor capitals."""
    if re.sub(r":[0-9]+$", "", request.headers.get("Host", "").lower()) in names:
        return None
    text = "This server does not answer to that host name. Give it to farm serve with --allow-host.\n"
    return Response(text, HTTPStatus.BAD_REQUEST, mimetype="text/plain")


def _http_error(error: HTTPException) -> tuple[str, int, list[tuple[str, str]]]:
    return (
        render("error.html", title=error.name, text=error.description),
        error.code or 500,
        error.get_headers(),
    )


def _farm_error(error: FarmError) -> tuple[str, int]:
    text = str(error)
    status = HTTPStatus.FORBIDDEN if isinstance(error, WithheldError) else HTTPStatus.NOT_FOUND
    if isinstance(error, UnavailableError):  # its text names the database's host and user
        log.error("%s: %s", request.endpoint, error)
        status, text = (
            HTTPStatus.SERVICE_UNAVAILABLE,
            "The store cannot be reached. The server's log says why.",
        )
    return render("error.html", title=status.phrase, text=text), status
