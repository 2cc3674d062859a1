"""Questions about what the store holds. `selecting` explains the references that they take."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from msgspec.structs import replace

from farm.api.selecting import Selection, built, no_build, select, select_one, stored_builds
from farm.api.session import Session
from farm.spec.errors import FarmError, UsageError
from farm.spec.records import SHORT_ID, SORT_KEYS, Detail, Entry, LayerRow, Measurement, Rows
from farm.spec.spelling import unknown
from farm.store import history
from farm.store.artifacts import resolve_artifact
from farm.store.layers import layers_of, slowest_layers
from farm.store.measurements import put_measurements
from farm.store.read_only import run_query
from farm.targets import BUILTIN_TARGETS, NamedTarget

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
            entries = stored_builds(db, Selection(reference, model, target, best, fits))
        newest_first = sorted(entries, key=attrgetter("request_id"), reverse=True)
        return sorted(newest_first, key=attrgetter(*SORT_KEYS[sort]), reverse=sort == "newest")[:limit]

    def show(
        self,
        reference: str | None = None,
        *,
        model: str | None = None,
        target: str | None = None,
        best: bool = False,
        fits: int | str | None = None,
    ) -> Detail:
        """All that is known about one artifact."""
        with self.store.read() as db:
            return history.read_details(
                db, [select_one(db, Selection(reference, model, target, best, fits))]
            )[0]

    def layers(
        self,
        reference: str | None = None,
        *,
        model: str | None = None,
        target: str | None = None,
        best: bool = False,
        fits: int | str | None = None,
        worst: int | None = None,
    ) -> list[LayerRow]:
        """One artifact's layers in order. For several, or with `worst`, the slowest by each estimator."""
        with self.store.read() as db:
            selected = select(db, Selection(reference, model, target, best, fits))
            entries = built(selected)
            if not entries:
                raise FarmError(no_build(selected[0]))
            if worst is None and len(selected) == 1:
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
