"""What every group of operations stands on: the store, the broker, and submitting and waiting."""

import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from sqlalchemy import Connection

from farm.api.outputs import check_destinations, check_output, write_outputs
from farm.records import SHORT_ID, Result
from farm.scheduler.waiting import (
    WATCH_SECONDS,
    Crew,
    RemoteCrew,
    no_device,
    persist,
    still_queued,
    wait_for_batch,
)
from farm.settings import Settings
from farm.spec.errors import DamagedBlobError, ModelError, UnavailableError, UsageError
from farm.spec.jobs import target_id
from farm.spec.request import Model
from farm.spec.verdict import Verdict, VerifyOptions
from farm.store import batches, verdicts
from farm.store.activity import Progress, batch_toolchain, has_builds, workers_micros
from farm.store.blobs import read_blob, upload
from farm.store.database import Store
from farm.store.devices import served_queues
from farm.store.results import batch_results, job_outcome
from farm.store.schema import open_store
from farm.submission import Request, verify_request
from farm.toolchain import Toolchain, data_plane, read_toolchain

if TYPE_CHECKING:
    from farm.scheduler.broker import Broker

T = TypeVar("T")
PathLike = str | os.PathLike[str]

log = logging.getLogger(__name__)


class Session:
    def __init__(
        self,
        db: PathLike | None = None,
        broker: str | None = None,
        *,
        runner: str | None = None,
        on_progress: Callable[[Progress], None] = lambda progress: None,
        **settings: float | str | None,
    ) -> None:
        """A session on a store. `settings` are the other fields of Settings, such as `concurrency`.

        `runner` is the command of a device on this machine. It is never read from the environment.
        """
        self.settings = Settings.load(db=db, broker=broker, **settings)
        self.runner = runner
        self.on_progress = on_progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for name in ("store", "broker"):
            if opened := vars(self).pop(name, None):
                opened.close()

    @cached_property
    def store(self) -> Store:
        return open_store(self.settings.db)

    @cached_property
    def broker(self) -> "Broker | None":
        if not self.settings.broker:
            return None
        from farm.scheduler.broker import Broker  # Celery is slow to import, and a cache hit needs none of it

        return Broker(self.settings.broker)

    @cached_property
    def toolchain(self) -> Toolchain:
        return read_toolchain()

    def run(
        self,
        requests: Sequence[Request],
        *,
        output: PathLike | None = None,
        detach: bool = False,
        name: str | None = None,
        priority: int = batches.INTERACTIVE,
    ) -> list[Result]:
        """Submit requests as one batch, and give a result for each, in order.

        Files are written under `output`. With `detach` nothing is waited for or written, and the results
        that are not in the store yet have the status "queued", "running" or "waiting".
        """

        def attempt() -> list[Result]:
            upload(self.store, {blob: data for request in requests for blob, data in request.inputs.items()})
            with self.store.write() as db:
                batch = batches.submit(
                    db, self.toolchain, requests, name=name, priority=priority, micros=self._micros(db)
                )
                if name:
                    batches.supersede(db, batch, name)
                batches.watch(db, batch, WATCH_SECONDS)
            return self._collect(batch, output, detach)

        check_output(output, len(requests))
        check_destinations(output, requests)
        self._expect_devices([request for request in requests if request.needs_device], detach)
        results = attempt()
        if damaged := next((result for result in results if result.cause == "damaged"), None):
            log.warning("%s Doing so now.", damaged.error)
            with self.store.write() as db:
                batches.unname(db, damaged.batch)
            return attempt()
        return results

    def ask(self, request: Request, result_type: type[T]) -> T:
        """Run one job whose answer is a value, not an artifact. Its failure is raised."""
        [result] = self.run([request])
        return self._value(result, result_type)

    def wait(self, batch: int, *, output: PathLike | None = None) -> list[Result]:
        """The results of a batch. With no broker, its unfinished jobs are run here."""
        with self.store.write() as db:
            batches.require_batch(db, batch)
            batches.watch(db, batch, WATCH_SECONDS)
        return self._collect(batch, output, detach=False)

    def _expect_devices(self, requests: Sequence[Request], detach: bool) -> None:
        """Say that a device is missing now, and not once all the compiling is done."""
        if not requests:
            return
        if not self.settings.broker:
            if not (self.runner or detach):
                raise UsageError("Measuring needs a device. Give --runner COMMAND, such as farm-runner-qemu.")
        elif self.runner:
            raise UsageError(
                "With a broker, --runner goes on the worker: farm worker -t TARGET --runner COMMAND"
            )
        else:
            with self.store.read() as db:
                served = served_queues(db, self.toolchain.id)
            wanted = {each.target_name: target_id(each.target) for each in requests if each.target}
            if missing := sorted(name for name, queue in wanted.items() if queue not in served):
                log.warning("%s", no_device(missing))

    def _value(self, result: Result, result_type: type[T]) -> T:
        with self.store.read() as db:
            outcome = job_outcome(db, result.job)
        if outcome is None or outcome.failure:
            raise (UsageError if result.cause == "usage" else ModelError)(result.error)
        return outcome.value(result_type)

    def _micros(self, db: Connection) -> list[str]:
        """The versions of tflite-micro on whoever runs this session's jobs."""
        return workers_micros(db, self.toolchain) if self.settings.broker else [self.toolchain.micro]

    def _refusals(self, artifacts: Collection[str], *, check: bool = True) -> dict[str, str]:
        """Why each of these artifacts that must not be handed out is refused. Every export asks this first.

        Those that have yet to be checked, as from an older store, are checked now, or else refused.
        """
        with self.store.read() as db:
            pending = verdicts.unchecked(db, artifacts)
        refusals, asked = {}, {}
        for build in pending:
            if not check:
                short = build.artifact[:SHORT_ID]
                refusals[build.artifact] = (
                    f"Artifact {short} has yet to be checked. This does so: farm get {short}"
                )
                continue
            try:
                source, file = (
                    Model(build.model_name, read_blob(self.store, blob))
                    for blob in (build.model_sha256, build.artifact)
                )
                asked[build] = verify_request(file, source, VerifyOptions(build.accelerator))
            except DamagedBlobError as error:
                refusals[build.artifact] = str(error)
        for build, result in zip(asked, self.run(list(asked.values())) if asked else (), strict=True):
            if result.status == "ok":
                verdict = self._value(result, Verdict)
                with self.store.write() as db:
                    verdicts.mark_checked(db, build, verdict)
            else:
                refusals[build.artifact] = (
                    f"The build could not be checked, so it is withheld. {result.error}"
                )
        with self.store.read() as db:
            return refusals | verdicts.withheld(db, artifacts)

    def _collect(self, batch: int, output: PathLike | None, detach: bool) -> list[Result]:
        with self.store.read() as db:
            toolchain = batch_toolchain(db, batch)
        if toolchain:
            self._wake_workers(batch, toolchain)
        if toolchain and not detach:
            with self._crew(batch, toolchain) as crew:
                wait_for_batch(self.store, batch, crew, self.settings.patience, self.on_progress)
        patience = self.settings.patience
        files = None if detach else persist(lambda: self._files(batch, output), patience)
        refusals = self._refusals(files) if files else {}
        return persist(lambda: self._deliver(batch, None if files is None else output, refusals), patience)

    def _files(self, batch: int, output: PathLike | None) -> set[str] | None:
        """The artifacts to write, or None if `output` is to be left alone."""
        with self.store.read() as db:
            if output is None or not has_builds(db, batch):
                return None
            results = batch_results(db, batch)
        check_output(output, len(results))
        return {result.artifact for result in results if result.artifact}

    def _deliver(self, batch: int, output: PathLike | None, refusals: Mapping[str, str]) -> list[Result]:
        with self.store.read() as db:
            results = batch_results(db, batch)
        if output is not None:
            results = write_outputs(self.store, results, refusals, Path(output))
        with self.store.write(shared=True) as db:
            batches.watch(db, batch, -1.0)
        return results

    def _wake_workers(self, batch: int, toolchain: str) -> None:
        """Tell the workers of new jobs. They also look by themselves, so a lost broker only delays them."""
        try:
            if self.broker:
                self.broker.wake_workers()
        except UnavailableError as no_broker:
            try:
                RemoteCrew(self.store, toolchain, batch).require_worker()
            except UnavailableError as no_worker:
                raise still_queued(f"{no_broker}\n{no_worker}", batch) from None
            log.warning("%s\nThe workers will find the jobs by themselves, a little later.", no_broker)

    @contextmanager
    def _crew(self, batch: int, toolchain: str) -> Iterator[Crew]:
        if self.broker:
            yield RemoteCrew(self.store, toolchain, batch)
        elif toolchain == self.toolchain.id:
            with data_plane("local_pool")(
                self.store, self.settings, self.toolchain, batch, self.runner
            ) as pool:
                yield pool
        else:
            raise UnavailableError(
                f"Batch {batch} is for another toolchain. Run it with this one: farm retry {batch}"
            )
