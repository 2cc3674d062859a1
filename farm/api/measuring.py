"""Real cycle counts: those that users bring, and those that a device gives."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from farm.api.exporting import firmware_build
from farm.api.session import Session
from farm.records import SHORT_ID, Entry, Measurement, Result
from farm.spec.device import DeviceRun, MeasureOptions, Subject
from farm.spec.errors import UsageError
from farm.spec.request import Model
from farm.store import history
from farm.store.artifacts import resolve_artifact
from farm.store.blobs import read_blob
from farm.store.measurements import put_measurements
from farm.store.results import job_outcome
from farm.submission import Request

MAX_SAMPLES = 1000


class Measured(Struct, frozen=True):
    """One request to run an artifact. Wrong outputs give a failed `result` and a `run` too."""

    entry: Entry
    result: Result
    run: DeviceRun | None


class Measuring(Session):
    def measure(self, measurements: Iterable[Measurement]) -> list[Entry]:
        """Record measured cycles, all or none, and return the artifacts with them."""
        with self.store.read() as db:
            resolved = [replace(each, artifact=resolve_artifact(db, each.artifact)) for each in measurements]
            artifacts = {each.artifact for each in resolved}
            known = defaultdict(list)
            for entry in history.artifact_entries(db, artifacts):
                known[entry.artifact].append(entry)
        measured = [
            (_on_one_target(known[each.artifact], each.artifact, each.target), each) for each in resolved
        ]
        with self.store.write() as db:
            put_measurements(db, measured)
        builds = {(entry.artifact, entry.target_id) for entry, _ in measured}
        with self.store.read() as db:
            entries = history.artifact_entries(db, artifacts)
        return [entry for entry in entries if (entry.artifact, entry.target_id) in builds]

    def run_on_device(
        self,
        artifact: str,
        *,
        target: str | None = None,
        samples: int = 1,
        clear: bool = False,
        detach: bool = False,
    ) -> list[Measured]:
        """Run an artifact on a device of its target. If its outputs differ, it is withheld for that target.

        With `clear`, right outputs end such a withholding.
        """
        if not 1 <= samples <= MAX_SAMPLES:
            raise UsageError(f"Ask for 1 to {MAX_SAMPLES} samples.")
        with self.store.read() as db:
            artifact = resolve_artifact(db, artifact)
            entry = _on_one_target(history.artifact_entries(db, [artifact]), artifact, target)
            [detail] = history.read_details(db, [entry])
        assert entry.model_sha256 and entry.cycles is not None and entry.cycles_by
        subject = Subject(firmware_build(detail), entry.cycles, entry.cycles_by)
        source = Model(entry.model, read_blob(self.store, entry.model_sha256))
        file = read_blob(self.store, artifact)
        options = (MeasureOptions(subject, uuid.uuid4().hex, clear) for _ in range(samples))
        requests = [
            Request("measure", source, entry.target, detail.target, each, (file,)) for each in options
        ]
        results = self.run(requests, detach=detach)
        with self.store.read() as db:
            entry = _on_one_target(history.artifact_entries(db, [artifact]), artifact, entry.target)
            outcomes = [job_outcome(db, result.job) for result in results]
        return [
            Measured(entry, result, outcome.value(DeviceRun) if outcome and not outcome.failure else None)
            for result, outcome in zip(results, outcomes, strict=True)
        ]


def _on_one_target(entries: Sequence[Entry], artifact: str, target: str | None) -> Entry:
    """The entry that was measured. Two boards can get the same bytes, and run them at different speeds."""
    wanted = (target or "").lower()
    matching = [entry for entry in entries if wanted in ("", entry.target.lower())]
    if not matching or (not wanted and len({entry.target_id for entry in matching}) > 1):
        names = ", ".join(sorted({entry.target for entry in entries}))
        raise UsageError(f"Artifact {artifact[:SHORT_ID]} was built for {names}. Name the one measured.")
    return matching[-1]
