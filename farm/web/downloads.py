"""A result's files. Each goes through `Library.file`, or holds none of the model's bytes."""

from io import BytesIO

from flask import Blueprint, Response, send_file

from farm.api.outputs import BuildName
from farm.api.selecting import no_build
from farm.files import path_component
from farm.records import Detail
from farm.report import reproduce
from farm.report.html import artifact_page
from farm.store import history
from farm.web.library import WithheldError
from farm.web.rendering import ID, library, requested

downloads = Blueprint("downloads", __name__, url_prefix=f"/results/<{ID}:request_id>")


@downloads.get("/artifact")
def artifact(request_id: int) -> Response:
    detail, read = _detail(request_id), library().file
    entry = detail.entry
    name = BuildName.of(entry.model, detail.source_kind, lambda: read(entry.model_sha256 or ""))
    return _attachment(read(entry.artifact or ""), name.file())


@downloads.get("/source")
def source(request_id: int) -> Response:
    detail = _detail(request_id)
    return _attachment(library().file(detail.entry.model_sha256 or ""), reproduce.source_names(detail)[0])


@downloads.get("/report")
def report(request_id: int) -> Response:
    detail = _detail(request_id)
    return _attachment(artifact_page(detail).encode(), f"{detail.entry.model}-{detail.entry.target}.html")


def _detail(request_id: int) -> Detail:
    with library().store.read() as db:
        entry = requested(db, request_id)
        if not entry.artifact:
            raise WithheldError(no_build(entry))
        return history.read_details(db, [entry])[0]


def _attachment(data: bytes, name: str) -> Response:
    return send_file(
        BytesIO(data), "application/octet-stream", as_attachment=True, download_name=path_component(name)
    )
