"""What every view needs: the library, and the report's templates with links between them."""

from functools import cache

from flask import abort, current_app, request, url_for
from jinja2 import Environment
from sqlalchemy import Connection

from farm.records import Entry
from farm.report.html import report_templates
from farm.store import history
from farm.web.library import Library

ID = "int(min=1,max=9223372036854775807)"  # the URL converter for a row's id


def library() -> Library:
    found: Library = current_app.extensions["library"]
    return found


def requested(db: Connection, request_id: int) -> Entry:
    found = history.request_entries(db, [request_id])
    return found[0] if found else abort(404, "There is no such result. It may have been pruned.")


def render(template: str, **context: object) -> str:
    return _templates().get_template(template).render(context)


@cache
def _templates() -> Environment:
    templates = report_templates("farm.web")
    templates.globals |= {"url_for": url_for, "request": request}
    return templates
