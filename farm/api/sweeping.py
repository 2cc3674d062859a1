"""Running manifests, now or on a schedule, and comparing the runs."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace
from sqlalchemy import Connection

from farm.api.selecting import find_run, narrow
from farm.api.session import PathLike, Session
from farm.files import write_atomically
from farm.records import SHORT_ID, Entry, Highlights, Result, Run, Schedule
from farm.spec.errors import UsageError
from farm.spelling import unknown
from farm.store import history, schedules
from farm.store.artifacts import resolve_artifact
from farm.store.batches import BACKGROUND
from farm.store.blobs import upload_one
from farm.store.layers import layer_costs, placements_of, slowest_layers
from farm.sweep.baseline import Baseline, baseline_of, gate, read_baseline
from farm.sweep.compare import DEFAULT_THRESHOLD, Change, Comparison, Pair, compare, pair_by_name
from farm.sweep.cron import next_firing
from farm.sweep.culprits import cpu_culprits, layer_culprits

# Changes past this many, worst first, are listed without their layers, which keeps a huge diff quick.
EXPLAINED_CHANGES = 200


class Sweeping(Session):
    def sweep(
        self,
        manifest: PathLike,
        *,
        output: PathLike | None = None,
        detach: bool = False,
        name: str | None = None,
    ) -> list[Result]:
        """Run a manifest as one stored run, whose id is each result's `batch`. A bad model fails alone.

        `name` takes the place of the manifest's, which keeps the run out of that history.
        """
        from farm.sweep.manifest import LONGEST_NAME, read_manifest

        if name is not None and not 0 < len(name.strip()) <= LONGEST_NAME:
            raise UsageError(f"A run's name has 1 to {LONGEST_NAME} characters.")
        plan = read_manifest(Path(manifest))
        return self.run(
            plan.requests(partial(upload_one, self.store)),
            output=output,
            detach=detach,
            name=name or plan.name,
            priority=BACKGROUND,
        )

    def baseline(self, run: str | None = None, *, output: PathLike | None = None) -> Baseline:
        """The figures of a run, by default the latest, for `diff(against=...)`. `output` names their file."""
        with self.store.read() as db:
            accepted = _finished(_one_run(db, run))
        if any(entry.status == "cancelled" for entry in accepted.entries):
            raise UsageError(f"Run {accepted.label} was cancelled. Finish it with: farm retry {accepted.id}")
        baseline = baseline_of(accepted.entries)
        if output is not None:
            write_atomically(Path(output), baseline.encode())
        return baseline

    def highlights(self, run: int) -> list[Highlights]:
        """Each result of a run, with its slowest layer and its operators on the CPU."""
        with self.store.read() as db:
            entries = history.read_run(db, run).entries
            placements = placements_of(db, {entry.build for entry in entries if entry.cpu_ops})
            return [
                Highlights(
                    entry,
                    next((layer for _, layer in slowest_layers(db, [entry.build], 1)), None)
                    if entry.artifact
                    else None,
                    tuple(
                        placed for placed in placements.get(entry.build_id or 0, ()) if placed.where == "cpu"
                    ),
                )
                for entry in entries
            ]

    def schedule_add(self, manifest: PathLike) -> Schedule:
        """Have the scheduler run a manifest on its `schedule`. It replaces a schedule of the same name."""
        from farm.sweep.manifest import read_manifest

        plan = read_manifest(Path(manifest))
        cron = plan.required_schedule()
        with self.store.write() as db:
            schedule = Schedule(plan.name, str(plan.path), cron, next_firing(cron, schedules.now(db)))
            for earlier in schedules.list_schedules(db):
                if earlier.manifest == schedule.manifest:  # it was added under another name
                    schedules.delete_schedule(db, earlier.name)
            schedules.put_schedule(db, schedule)
        return schedule

    def schedule_list(self) -> list[Schedule]:
        """The schedules. `last_error` also tells of a run that no worker can take."""
        from farm.scheduler.nightly import stranded_runs

        stranded = stranded_runs(self.store)
        with self.store.read() as db:
            known = schedules.list_schedules(db)
        return [replace(each, last_error=each.last_error or stranded.get(each.name)) for each in known]

    def schedule_remove(self, name: str) -> Schedule:
        """Remove a schedule by its name or its manifest's path. Its runs stay."""
        with self.store.write() as db:
            known = schedules.list_schedules(db)
            for schedule in known:
                if name == schedule.name or Path(name).absolute() == Path(schedule.manifest):
                    schedules.delete_schedule(db, schedule.name)
                    return schedule
        raise UsageError(unknown("schedule", name, (schedule.name for schedule in known)))

    def diff(
        self,
        old: str | None = None,
        new: str | None = None,
        *,
        threshold: float = DEFAULT_THRESHOLD,
        target: str | None = None,
        against: PathLike | None = None,
    ) -> Comparison:
        """Compare two runs or two artifacts.

        One run alone, or by default the latest, is compared with the one before it of that name, or
        with the baseline in the file `against`.
        """
        references = [reference for reference in (old, new) if reference is not None]
        if against is not None:
            if len(references) > 1:
                raise UsageError("Name one run to compare with the baseline, or none for the latest.")
            return self._gate(Path(against), next(iter(references), None), threshold, target)
        with self.store.read() as db:
            runs = [find_run(db, reference) for reference in references] or [history.latest_run(db)]
            if all(runs):
                before, after = _two_runs(db, [history.read_run(db, run) for run in runs if run])
                sides = (narrow(db, list(run.entries), None, target) for run in (before, after))
                return explained(db, compare(before.label, after.label, pair_by_name(*sides), threshold))
            if any(runs) or len(references) != 2:
                raise UsageError(
                    f"{references[runs.index(None)]!r} is not a run. Compare two runs, or two artifacts."
                )
            first, second = (resolve_artifact(db, reference) for reference in references)
            pair = _comparable(
                *(narrow(db, history.artifact_entries(db, [each]), None, target) for each in (first, second))
            )
            return explained(db, compare(first[:SHORT_ID], second[:SHORT_ID], [pair], threshold))

    def _gate(self, file: Path, reference: str | None, threshold: float, target: str | None) -> Comparison:
        accepted = read_baseline(file).entries
        with self.store.read() as db:
            run = _finished(_one_run(db, reference))
            old, new = (narrow(db, list(side), None, target) for side in (accepted, run.entries))
            if not old:
                raise UsageError(f"{file} has no result for the target {target!r}.")
            return explained(db, gate(str(file), run.label, _with_stored_builds(db, old), new, threshold))


def explained(db: Connection, comparison: Comparison, most: int = EXPLAINED_CHANGES) -> Comparison:
    """The comparison, with the layers that are behind its worst changes."""
    worst, rest = comparison.changes[:most], comparison.changes[most:]
    return replace(comparison, changes=(*(_with_layers(db, change) for change in worst), *rest))


def _with_layers(db: Connection, change: Change) -> Change:
    if not (change.old and change.old.build_id and change.new and change.deltas):
        return change
    builds = change.old.build, change.new.build
    costs = layer_costs(db, builds)
    culprits = [
        found for delta in change.deltas for found in layer_culprits(delta, *map(costs.__getitem__, builds))
    ]
    if change.old.cpu_ops != change.new.cpu_ops:
        culprits += cpu_culprits(*map(placements_of(db, builds).__getitem__, builds))
    return replace(change, layers=tuple(culprits))


def _two_runs(db: Connection, runs: list[Run]) -> list[Run]:
    if len(runs) == 1:
        earlier = history.earlier_runs(db, runs[0], 1)
        # A first run has nothing to regress from, so everything in it counts as added.
        runs.insert(0, history.read_run(db, earlier[0]) if earlier else replace(runs[0], id=0, entries=()))
    return [_finished(run) for run in runs]


def _one_run(db: Connection, reference: str | None) -> Run:
    run = history.latest_run(db) if reference is None else history.find_run(db, reference)
    if run is None:
        raise history.no_such_run(db, reference or "")
    return history.read_run(db, run)


def _finished(run: Run) -> Run:
    if not run.finished:
        raise UsageError(f"Run {run.label} has not finished. Wait for it with: farm wait {run.id}")
    return run


def _with_stored_builds(db: Connection, accepted: Sequence[Entry]) -> list[Entry]:
    """A baseline's entries, joined to their builds where this store has them, so that layers can be named."""
    identity = attrgetter("artifact", "target_id", "cycles", "cycles_by")
    stored = history.artifact_entries(db, {entry.artifact for entry in accepted if entry.artifact})
    builds = {identity(entry): entry.build_id for entry in stored}
    return [replace(entry, build_id=builds.get(identity(entry))) for entry in accepted]


def _comparable(old: Sequence[Entry], new: Sequence[Entry]) -> Pair:
    """The most alike entries of two artifacts, which may each have several targets and estimators."""
    if not old or not new:
        raise UsageError("Both artifacts must have been built for that target.")
    return max(
        ((a, b) for a in reversed(old) for b in reversed(new)),
        key=lambda pair: (pair[0].target_id == pair[1].target_id, pair[0].cycles_by == pair[1].cycles_by),
    )
