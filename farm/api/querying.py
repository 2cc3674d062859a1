"""Questions about what the store holds.

A reference is a run (`nightly`, `nightly~1`, `nightly@12` or `12`) or the start of an artifact's id.
`model` and `target` narrow it by name, with shell wildcards. Alone, they mean the best current builds.
"""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from msgspec.structs import replace
from sqlalchemy import Connection

from farm.api.session import Session
from farm.spec.errors import UsageError
from farm.spec.records import SHORT_ID, SORT_KEYS, Detail, Entry, LayerRow, Measurement, Rows
from farm.spec.spelling import unknown
from farm.store import history
from farm.store.artifacts import resolve_artifact
from farm.store.layers import layers_of, slowest_layers
from farm.store.measurements import put_measurements
from farm.store.read_only import run_query
from farm.sweep import ranking
from farm.targets import BUILTIN_TARGETS, NamedTarget, parse_size

WORST_LAYERS = 10


class Querying(Session):
    def targets(self) -> list[NamedTarget]:
        return list(BUILTIN_TARGETS.values())

    def artifacts(
        self,
        reference: str | None = None,
        *,
        model: str | None = None,
        target: str | None = None,
        fits: int | str | None = None,
        best: bool = False,
        sort: str = "model",
        limit: int | None = None,
    ) -> list[Entry]:
        """Stored builds. `fits` is an SRAM size, which must hold the runtime's reserve too."""
        if sort not in SORT_KEYS:
            raise UsageError(unknown("sort key", sort, SORT_KEYS))
        with self.store.read() as db:
            entries = built(narrow(db, _referred(db, reference), model, target))
        if best:
            entries = ranking.current(entries)
        if fits is not None:
            size = parse_size(fits)
            entries = [
                entry for entry in entries if (entry.sram_bytes or 0) + (entry.reserve_bytes or 0) <= size
            ]
        if best:
            entries = ranking.best(entries)
        newest_first = sorted(entries, key=attrgetter("request_id"), reverse=True)
        return sorted(newest_first, key=attrgetter(*SORT_KEYS[sort]), reverse=sort == "newest")[:limit]

    def show(
        self, reference: str | None = None, *, model: str | None = None, target: str | None = None
    ) -> Detail:
        """All that is known about one artifact."""
        with self.store.read() as db:
            return history.read_details(db, [only(select_builds(db, reference, model, target))])[0]

    def layers(
        self,
        reference: str | None = None,
        *,
        model: str | None = None,
        target: str | None = None,
        worst: int | None = None,
    ) -> list[LayerRow]:
        """One artifact's layers in order. For several, or with `worst`, the slowest by each estimator."""
        with self.store.read() as db:
            entries = select_builds(db, reference, model, target)
            if worst is None and len(entries) == 1:
                return [LayerRow(entries[0], layer) for layer in layers_of(db, entries[0].build)]
            by_estimator: defaultdict[str, dict[int, Entry]] = defaultdict(dict)
            for entry in entries:
                by_estimator[entry.cycles_by or ""][entry.build] = entry
            return [
                LayerRow(builds[build], layer)
                for _, builds in sorted(by_estimator.items())
                for build, layer in slowest_layers(db, builds, worst or WORST_LAYERS)
            ]

    def sql(self, query: str) -> Rows:
        """The rows of one SELECT. The database refuses anything else."""
        return run_query(self.store, query)

    def measure(self, measurements: Iterable[Measurement]) -> list[Entry]:
        """Record measured cycles, all or none, and return the artifacts with them."""
        with self.store.read() as db:
            resolved = [replace(each, artifact=resolve_artifact(db, each.artifact)) for each in measurements]
            artifacts = {each.artifact for each in resolved}
            known = defaultdict(list)
            for entry in history.artifact_entries(db, artifacts):
                known[entry.artifact].append(entry)
        measured = [(_on_one_target(known[each.artifact], each), each) for each in resolved]
        with self.store.write() as db:
            put_measurements(db, measured)
        builds = {(entry.artifact, entry.target_id) for entry, _ in measured}
        with self.store.read() as db:
            entries = history.artifact_entries(db, artifacts)
        return [entry for entry in entries if (entry.artifact, entry.target_id) in builds]


def find_run(db: Connection, reference: str) -> int | None:
    """The run that a reference names, or None if it is the start of an artifact's id."""
    run = history.find_run(db, reference)
    if run is None and not re.fullmatch("[0-9a-fA-F]+", reference):
        raise history.no_such_run(db, reference)
    if run and len(reference) > 3 and reference.isdigit() and history.starts_an_artifact(db, reference):
        raise UsageError(f"{reference} is both a run and an artifact. Write NAME@{run}, or more of the id.")
    return run


def select_builds(
    db: Connection, reference: str | None, model: str | None, target: str | None
) -> list[Entry]:
    """At least one build. An artifact's id gives exactly one: the latest request for those bytes."""
    entries = built(narrow(db, _referred(db, reference), model, target))
    if not entries:
        raise UsageError("No build matches. List them with: farm artifacts")
    if reference is None:
        return ranking.best(ranking.current(entries))
    return entries if history.find_run(db, reference) else entries[-1:]


def narrow(db: Connection, entries: list[Entry], model: str | None, target: str | None) -> list[Entry]:
    for field, pattern in (("model", model), ("target", target)):
        if pattern is not None:
            known = history.known_names(db, field)
            matching = re.compile(fnmatch.translate(pattern), re.IGNORECASE).match
            names = {pattern} if pattern in known else set(filter(matching, known))
            if not names:
                raise UsageError(unknown(field, pattern, known))
            entries = [entry for entry in entries if getattr(entry, field) in names]
    return entries


def built(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.artifact]


def only(entries: Sequence[Entry]) -> Entry:
    if len(entries) > 1:
        examples = ", ".join(f"{entry.short_id} ({entry.model} on {entry.target})" for entry in entries[:3])
        raise UsageError(
            f"{len(entries)} builds match, such as {examples}. Give an id, or --model and --target."
        )
    return entries[0]


def _referred(db: Connection, reference: str | None) -> list[Entry]:
    if reference is None:
        return history.artifact_entries(db)
    if run := find_run(db, reference):
        return list(history.read_run(db, run).entries)
    return history.artifact_entries(db, [resolve_artifact(db, reference)])


def _on_one_target(entries: Sequence[Entry], measurement: Measurement) -> Entry:
    """Boards with one accelerator can get the same bytes, and still run them at different speeds."""
    wanted = (measurement.target or "").lower()
    matching = [entry for entry in entries if wanted in ("", entry.target.lower())]
    if not matching or (not wanted and len({entry.target_id for entry in matching}) > 1):
        names = ", ".join(sorted({entry.target for entry in entries}))
        raise UsageError(
            f"Artifact {measurement.artifact[:SHORT_ID]} was built for {names}. Name the one measured."
        )
    return matching[-1]
