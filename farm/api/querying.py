"""Questions about what the store holds. `selecting` explains the references that they take."""

from collections import defaultdict
from operator import attrgetter

from farm.api.selecting import Selection, built, no_build, select, select_one, stored_builds
from farm.api.session import Session
from farm.records import SORT_KEYS, Detail, Entry, LayerRow, Rows
from farm.spec.errors import FarmError, UsageError
from farm.spelling import unknown
from farm.store import history
from farm.store.layers import layers_of, slowest_layers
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
