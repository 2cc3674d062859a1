"""Waiting for a batch, and saying why when it cannot move."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from sqlalchemy import Connection

from farm.spec.errors import UnavailableError
from farm.store.activity import Progress, batch_progress, live_workers
from farm.store.batches import watch
from farm.store.database import Store
from farm.store.devices import served_queues, stranded_targets

T = TypeVar("T")

WATCH_SECONDS = 300.0

log = logging.getLogger(__name__)


class Crew(Protocol):
    """Whoever runs the batch's jobs."""

    def pause(self, progress: Progress) -> None:
        """Return when it is worth looking again. Raise UnavailableError while the jobs cannot be run."""


class RemoteCrew:
    """The workers that share the store."""

    def __init__(self, store: Store, toolchain: str, batch: int) -> None:
        self._batch = batch
        self._store = store
        self._toolchain = toolchain
        self._started = time.monotonic()

    def pause(self, progress: Progress) -> None:
        self.require_worker()
        if not progress.running:
            with self._store.read() as db:
                obstacle = missing_device(db, self._batch, self._toolchain)
            if obstacle:
                raise UnavailableError(obstacle)
        time.sleep(min(0.02 + (time.monotonic() - self._started) / 50, 1.0))

    def require_worker(self) -> None:
        with self._store.read() as db:
            obstacle = missing_worker(self._store, db, self._toolchain)
        if obstacle:
            raise UnavailableError(obstacle)


def missing_worker(store: Store, db: Connection, toolchain: str) -> str | None:
    """Why no worker can take a job of this toolchain, if none can."""
    remote = [worker for worker in live_workers(db) if not worker.local]
    toolchains = {worker.toolchain for worker in remote if worker.slots}
    if remote and not toolchains:
        return "Every worker has --device-only, and a measurement needs an ordinary one too: farm worker"
    if not toolchains:
        return f"No worker is running on {store}. Start one with: farm worker"
    if toolchain not in toolchains:
        return (
            f"No worker has this request's toolchain, {toolchain}; they have "
            f"{', '.join(sorted(toolchains))}. Install the same npu-farm, Vela and LiteRT on both sides."
        )
    return None


def missing_device(db: Connection, batch: int, toolchain: str) -> str | None:
    """Why a batch cannot move, if all that it has left needs a device that is not there."""
    stranded = stranded_targets(db, batch, served_queues(db, toolchain))
    return no_device(stranded) if stranded else None


def no_device(targets: Sequence[str]) -> str:
    return (
        f"No worker of this toolchain has a device for {', '.join(targets)}. "
        f"Offer one with: farm worker -t {targets[0]} --runner COMMAND"
    )


def wait_for_batch(
    store: Store, batch: int, crew: Crew, patience: float, on_progress: Callable[[Progress], None]
) -> None:
    """Wait until a batch ends. An obstacle is reported once, and ridden out for `patience` seconds."""
    watched_at = moving_at = time.monotonic()
    warned = False
    while True:
        try:
            with store.read() as db:
                progress = batch_progress(db, batch)
            on_progress(progress)
            if progress.finished == progress.total:
                return
            if time.monotonic() - watched_at > WATCH_SECONDS / 3:
                with store.write(shared=True) as db:
                    watch(db, batch, WATCH_SECONDS)
                watched_at = time.monotonic()
            crew.pause(progress)
            moving_at, warned = time.monotonic(), False
        except UnavailableError as obstacle:
            if time.monotonic() - moving_at > patience:
                raise still_queued(str(obstacle), batch) from None
            if not warned:
                log.warning("%s\nWaiting up to %g s for that to change.", obstacle, patience)
                warned = True
            time.sleep(0.25)


def persist(action: Callable[[], T], patience: float, give_up: threading.Event | None = None) -> T:
    """Keep trying an action while the database is away, so that its restart costs no work."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return action()
        except UnavailableError:
            if time.monotonic() > deadline or (give_up or threading.Event()).wait(0.5):
                raise


def still_queued(obstacle: str, batch: int) -> UnavailableError:
    return UnavailableError(f"{obstacle}\nThe batch stays queued. Collect it with: farm wait {batch}")
