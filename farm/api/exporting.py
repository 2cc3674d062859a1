"""Artifacts as files for firmware."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from farm.api.outputs import protect_source, stored_name
from farm.api.selecting import Selection, built, no_build, select, select_one
from farm.api.session import PathLike, Session
from farm.files import FORMATS, ExportFormat, path_component, set_aside, write_atomically
from farm.firmware import sources as firmware
from farm.firmware.group import ExportedModel, group_header
from farm.records import Detail, Entry
from farm.report import reproduce
from farm.spec.errors import UsageError
from farm.spec.export import Exported, ExportOptions, FirmwareBuild
from farm.spec.file_kinds import SUFFIXES, FileKind, kind_of_build
from farm.spec.request import Model
from farm.spelling import unknown
from farm.store import history
from farm.store.blobs import file_kinds, read_blob
from farm.store.results import job_outcome
from farm.submission import Request

_FILE_FORMATS: dict[str, ExportFormat] = {
    ".tflite": "tflite",
    ".pte": "pte",
    ".tosa": "source",
    ".npz": "raw",
    ".c": "c",
    ".cc": "c",
    ".cpp": "c",
    ".h": "c",
}
_IN_GROUP = "It shares its arena: use the group's header, which an export to a folder writes."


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
        best: bool = False,
        fits: int | str | None = None,
        format: ExportFormat | None = None,
        self_test: bool = False,
        output: PathLike = "output",
    ) -> list[Written]:
        """Write builds under OUTPUT/TARGET/, or one build to the file that `output` names.

        The format defaults to that file's, then to C if there is a self-test, then to the build's own.
        """
        path = Path(output)
        named = None if path.is_dir() else _FILE_FORMATS.get(path.suffix.lower())
        chosen = _choose_format(format, named, self_test)
        wanted = Selection(reference, model, target, best, fits)
        with self.store.read() as db:
            entries = [select_one(db, wanted)] if named else select(db, wanted)
            groups = [] if named or chosen not in ("c", "source") else _groups(db, entries)
            entries = [*dict.fromkeys([*entries, *(each for group in groups for each in group)])]
            kinds = file_kinds(db, {entry.model_sha256 or "" for entry in entries})
        if named and chosen not in ("source", "c"):
            protect_source(path, entries[0].model_sha256)
        sources = {entry: kinds.get(entry.model_sha256 or "", "tflite") for entry in entries}
        refusals = {} if chosen == "source" else self._refused_entries(built(entries))
        refusals |= {each: why for each in built(entries) if (why := _unsuitable(sources[each], chosen))}
        with self.store.read() as db:
            cleared = [entry for entry in built(entries) if entry not in refusals]
            details = {detail.entry: detail for detail in history.read_details(db, cleared)}
        converted = [
            each for each in details.values() if chosen in ("raw", "c") and each.source_kind == "tflite"
        ]
        answers = self._examine(converted, chosen, self_test)
        written, in_c = [], {}
        for entry, name in zip(entries, _distinct_names(entries, sources, chosen), strict=True):
            file = path if named else self._file_for(path, entry, name, sources[entry], chosen)
            answer = refusals.get(entry, answers.get(entry)) if entry.artifact else no_build(entry)
            if isinstance(answer, str):
                is_stale = not named and chosen != "source" and not _unsuitable(sources[entry], chosen)
                notes = tuple(filter(None, [set_aside(file)])) if is_stale else ()
                written.append(Written(entry.model, entry.target, entry.artifact, error=answer, notes=notes))
            elif chosen == "source":
                written.append(self._write_source(details[entry], file))
            elif answer and chosen == "c":
                written.append(self._write_c(details[entry], answer, name, file))
                in_c[entry] = ExportedModel(
                    name, file.with_suffix(".h").name, firmware_build(details[entry]), answer
                )
            else:
                written.append(_write(entry, {file: self._blob(answer.raw if answer else entry.artifact)}))
        for group in groups:
            if in_c.keys() >= set(group):
                written.append(_write_group([in_c[each] for each in group], path))
        return written

    def _file_for(
        self, folder: Path, entry: Entry, name: str, source: FileKind, chosen: ExportFormat | None
    ) -> Path:
        if chosen in ("c", "source"):
            ending = "_model.c" if chosen == "c" else SUFFIXES[source]
            return folder / path_component(entry.target) / path_component(name + ending)
        own = stored_name(self.store, name, entry.model_sha256, source)
        return own._replace(kind="raw" if chosen == "raw" else own.kind).path(folder, entry.target)

    def _refused_entries(self, entries: Sequence[Entry]) -> dict[Entry, str]:
        """An entry has an error of its own if its artifact is withheld for its target."""
        refusals = self._refusals({entry.artifact or "" for entry in entries})
        return {entry: why for entry in entries if (why := entry.error or refusals.get(entry.artifact or ""))}

    def _examine(
        self, details: Iterable[Detail], chosen: ExportFormat | None, self_test: bool
    ) -> dict[Entry, Exported | str]:
        """What a worker finds in each artifact, or why it failed."""
        requests = {}
        for detail in details:
            entry = detail.entry
            options = ExportOptions(entry.artifact or "", raw=chosen == "raw", self_test=self_test)
            source, artifact = Model(entry.model, self._blob(entry.model_sha256)), self._blob(entry.artifact)
            requests[entry] = Request("export", source, entry.target, detail.target, options, (artifact,))
        results = self.run(list(requests.values())) if requests else []
        with self.store.read() as db:
            outcomes = [job_outcome(db, result.job) for result in results]
        return {
            entry: outcome.value(Exported)
            if outcome and result.status == "ok"
            else result.error or result.status
            for entry, result, outcome in zip(requests, results, outcomes, strict=True)
        }

    def _write_source(self, detail: Detail, file: Path) -> Written:
        files = {file: self._blob(detail.entry.model_sha256)}
        if config := reproduce.source_names(detail)[1]:
            files[file.with_name(config)] = reproduce.config_text(detail.target).encode()
        for path, data in files.items():
            if path.is_file() and path.read_bytes() != data:  # the store cannot bring a user's own file back
                raise UsageError(f"{path} exists and is different. Move it, or choose another output.")
        return _write(detail.entry, files)

    def _write_c(self, detail: Detail, exported: Exported, name: str, file: Path) -> Written:
        header = file.with_suffix(".h")
        paths = header, file.with_suffix(".c") if file == header else file
        build = firmware_build(detail)
        texts = firmware.c_sources(build, exported, self._blob(build.artifact), name, header.name)
        return replace(
            _write(detail.entry, {path: text.encode() for path, text in zip(paths, texts, strict=True)}),
            arena_size=firmware.arena_size(build, exported),
            fast_scratch_size=firmware.fast_scratch_size(build),
            operators=exported.operators,
            notes=firmware.warnings(build, exported)
            + (_IN_GROUP,) * (detail.entry.shared_sram_bytes is not None),
        )

    def _blob(self, blob: str | None) -> bytes:
        assert blob
        return read_blob(self.store, blob)


def firmware_build(detail: Detail) -> FirmwareBuild:
    entry = detail.entry
    return FirmwareBuild(
        entry.artifact or "",
        detail.target,
        entry.arena_bytes or 0,
        entry.fast_scratch_bytes or 0,
        entry.reserve_bytes or 0,
        detail.input_overwritten,
        entry.model,
        entry.target,
    )


def _groups(db: Connection, entries: Sequence[Entry]) -> list[tuple[Entry, ...]]:
    """The groups that any of the builds was tuned in, each in the order of its models' names."""
    shared = (each for each in entries if each.shared_sram_bytes is not None)
    found = (sorted(history.group_of(db, each), key=lambda member: member.model) for each in shared)
    return [*dict.fromkeys(map(tuple, found))]


def _write_group(models: Sequence[ExportedModel], folder: Path) -> Written:
    header, target = group_header(models), models[0].build.target_name
    file = folder / path_component(target) / header.name
    write_atomically(file, header.text.encode())
    names = ", ".join(each.build.model_name for each in models)
    return Written(
        names, target, None, (str(file),), None, header.arena_size, header.fast_scratch_size, header.operators
    )


def _write(entry: Entry, files: Mapping[Path, bytes]) -> Written:
    for path, data in files.items():
        write_atomically(path, data)
    return Written(entry.model, entry.target, entry.artifact, tuple(map(str, files)))


def _choose_format(
    asked: ExportFormat | None, of_file: ExportFormat | None, self_test: bool
) -> ExportFormat | None:
    """None leaves each build in its own."""
    chosen = asked or of_file or ("c" if self_test else None)
    if chosen and chosen not in FORMATS:
        raise UsageError(unknown("format", chosen, FORMATS))
    if of_file not in (None, chosen) and (chosen != "source" or of_file == "c"):
        raise UsageError(f"The output's extension does not suit the {chosen} format. Name a folder instead.")
    if self_test and chosen != "c":
        raise UsageError("A self-test comes only with the c format.")
    return chosen


def _unsuitable(source: FileKind, chosen: ExportFormat | None) -> str | None:
    """Only a .tflite build converts to other formats."""
    own = kind_of_build(source)
    if chosen in (None, "source", own) or (own == "tflite" and chosen != "pte"):
        return None
    return f"This build is a {SUFFIXES[own]} file, and has no {chosen} format. Get it with: --format {own}"


def _distinct_names(
    entries: Sequence[Entry], sources: Mapping[Entry, FileKind], chosen: ExportFormat | None
) -> list[str]:
    """A name for each build's files and symbols. Those that would clash get the start of their id added."""
    clean = firmware.identifier if chosen == "c" else path_component
    keys = [
        (clean(entry.model).casefold(), path_component(entry.target).casefold(), sources[entry] == "pte")
        for entry in entries
    ]
    uses = Counter(keys)
    return [
        clean(entry.model) + (f"_{entry.short_id}" if entry.artifact and uses[key] > 1 else "")
        for entry, key in zip(entries, keys, strict=True)
    ]
