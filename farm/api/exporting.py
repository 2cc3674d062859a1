"""Artifacts as files for firmware."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from farm.api.querying import only, select_builds
from farm.api.session import PathLike, Session
from farm.files import path_component, write_atomically
from farm.report import firmware, reproduce
from farm.spec.errors import UsageError
from farm.spec.export import FORMATS, Exported, ExportOptions, Format
from farm.spec.records import Detail, Entry
from farm.spec.request import Model, Request
from farm.spec.spelling import unknown
from farm.store import history
from farm.store.blobs import read_blob
from farm.store.results import job_outcome

_FILE_FORMATS: dict[str, Format] = {
    ".tflite": "tflite",
    ".npz": "raw",
    ".c": "c",
    ".cc": "c",
    ".cpp": "c",
    ".h": "c",
}


class Written(Struct, frozen=True):
    """What `get` made of one artifact."""

    model: str
    target: str
    artifact: str | None
    files: tuple[str, ...] = ()
    error: str | None = None
    arena_size: int | None = None  # this and the rest are for C
    fast_scratch_size: int | None = None
    operators: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class Exporting(Session):
    def get(
        self,
        reference: str | None = None,
        *,
        model: str | None = None,
        target: str | None = None,
        format: Format | None = None,
        self_test: bool = False,
        output: PathLike = "output",
    ) -> list[Written]:
        """Write builds under OUTPUT/TARGET/, or one build to the file that `output` names.

        The format defaults to that file's, then to C if there is a self-test, then to "tflite".
        """
        path = Path(output)
        named = None if path.is_dir() else _FILE_FORMATS.get(path.suffix.lower())
        chosen = _choose_format(format, named, self_test)
        with self.store.read() as db:
            entries = select_builds(db, reference, model, target)
            details = history.read_details(db, [only(entries)] if named else entries)
        answers = self._examine(details, chosen, self_test)
        written = []
        for detail, name, answer in zip(details, _distinct_names(entries, chosen), answers, strict=True):
            entry = detail.entry
            if isinstance(answer, str):
                written.append(Written(entry.model, entry.target, entry.artifact, error=answer))
            else:
                folder = path / path_component(entry.target)
                file = path if named else folder / path_component(name + FORMATS[chosen])
                written.append(self._write(detail, answer, chosen, name, file))
        return written

    def _examine(
        self, details: Sequence[Detail], chosen: Format, self_test: bool
    ) -> Sequence[Exported | str | None]:
        """What a worker finds in each artifact, or why it failed. A plain copy needs no worker."""
        if chosen not in ("raw", "c"):
            return [None] * len(details)
        requests = []
        for detail in details:
            entry = detail.entry
            options = ExportOptions(entry.artifact or "", raw=chosen == "raw", self_test=self_test)
            source = Model(entry.model, read_blob(self.store, entry.model_sha256 or ""))
            blobs = (read_blob(self.store, options.file),)
            requests.append(Request("export", source, entry.target, detail.target, options, blobs))
        results = self.run(requests)
        with self.store.read() as db:
            outcomes = [job_outcome(db, result.job) for result in results]
        return [
            outcome.value(Exported) if outcome and result.status == "ok" else result.error
            for result, outcome in zip(results, outcomes, strict=True)
        ]

    def _write(
        self, detail: Detail, exported: Exported | None, chosen: Format, name: str, file: Path
    ) -> Written:
        entry = detail.entry
        written = Written(entry.model, entry.target, entry.artifact)
        blob = (
            exported.raw
            if exported and exported.raw
            else entry.model_sha256
            if chosen == "source"
            else entry.artifact
        )
        files = {file: read_blob(self.store, blob or "")}
        if chosen == "source" and (config := reproduce.source_names(detail)[1]):
            files[file.with_name(config)] = reproduce.config_text(detail.target).encode()
        if chosen == "c" and exported:
            header = file.with_suffix(".h")
            sources = firmware.c_sources(detail, exported, files[file], name, header.name)
            paths = header, file.with_suffix(".c") if file == header else file
            files = {path: text.encode() for path, text in zip(paths, sources, strict=True)}
            written = replace(
                written,
                arena_size=firmware.arena_size(detail, exported),
                fast_scratch_size=firmware.fast_scratch_size(detail),
                operators=exported.operators,
                notes=firmware.warnings(exported),
            )
        for path, data in files.items():
            write_atomically(path, data)
        return replace(written, files=tuple(map(str, files)))


def _choose_format(asked: Format | None, of_file: Format | None, self_test: bool) -> Format:
    chosen = asked or of_file or ("c" if self_test else "tflite")
    if chosen not in FORMATS:
        raise UsageError(unknown("format", chosen, FORMATS))
    if of_file not in (None, "tflite" if chosen == "source" else chosen):
        raise UsageError(f"The output's extension does not suit the {chosen} format. Name a folder instead.")
    if self_test and chosen != "c":
        raise UsageError("A self-test comes only with the c format.")
    return chosen


def _distinct_names(entries: Sequence[Entry], chosen: Format) -> list[str]:
    """A name for each build's files and symbols. Those that would clash get the start of their id added."""
    clean = firmware.identifier if chosen == "c" else path_component
    keys = [(clean(entry.model).casefold(), path_component(entry.target).casefold()) for entry in entries]
    uses = Counter(keys)
    return [
        clean(entry.model) + (f"_{entry.short_id}" if uses[key] > 1 else "")
        for entry, key in zip(entries, keys, strict=True)
    ]
