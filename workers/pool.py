"""A worker: a few runners that claim jobs when woken, and keep their leases alive."""

import logging
import os
import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import Connection

from farm.scheduler.reaper import Reaper
from farm.settings import Settings
from farm.spec.errors import UnavailableError
from farm.spec.jobs import Claim
from farm.store import activity, leases
from farm.store.database import Store
from farm.toolchain import Toolchain
from workers.runner import Runner

_HEARTBEATS_PER_LEASE = 5
_LIMIT_CHECK_SECONDS = 0.25

log = logging.getLogger(__name__)


class Pool:
    """Its threads only wait, for the database or for a child, so native code cannot stall a heartbeat."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        toolchain: Toolchain,
        *,
        batch: int | None = None,
        on_queued: Callable[[], None] = lambda: None,
    ) -> None:
        """With a `batch` it takes only that batch's jobs. `on_queued` tells other pools of new jobs."""
        self.name = f"{socket.gethostname()}-{os.getpid()}-{os.urandom(2).hex()}"
        self.ran_dry = threading.Event()  # set whenever a runner finds nothing to claim
        self.obstacle: str | None = None  # why a runner last failed to claim or commit
        self._store = store
        self._settings = settings
        self._toolchain = toolchain
        self._batch = batch
        self._reaper = Reaper(settings.lease)
        self._on_queued = on_queued
        self._wake_ups: queue.Queue[None] = queue.Queue(maxsize=1)
        self._hurried = False
        self._closing = threading.Event()  # claim no more
        self._give_up = threading.Event()  # and drop what is running
        self._runners = [Runner(store, settings, toolchain.id, self._give_up) for _ in range(settings.slots)]
        self._slots = [
            threading.Thread(target=self._serve, args=[each], daemon=True) for each in self._runners
        ]
        self._keepers = [threading.Thread(target=task, daemon=True) for task in (self._beat, self._police)]

    def start(self) -> None:
        self.wake()
        for thread in self._slots + self._keepers:
            thread.start()

    def wake(self) -> None:
        """Have one idle runner look for a job. If it finds one, it wakes the next."""
        with suppress(queue.Full):
            self._wake_ups.put_nowait(None)

    def hurry(self) -> None:
        """End the grace that `stop` gives. It takes no lock, so a signal handler may call it."""
        self._hurried = True

    def stop(self, grace: float = 0.0) -> None:
        """Give running jobs this long to finish, then hand them back to the queue."""
        self._closing.set()
        log.info("Stopping: running jobs have %g s to finish", grace)
        self.wake()
        deadline = time.monotonic() + grace
        for thread in self._slots:
            while thread.is_alive() and time.monotonic() < deadline and not self._hurried:
                thread.join(0.05)
        self._give_up.set()
        for thread in self._slots:
            while thread.is_alive():
                for each in self._runners:
                    each.interrupt(each.claim)
                thread.join(0.05)
        for thread in self._keepers:
            thread.join()
        with suppress(UnavailableError), self._store.write(shared=True) as db:
            activity.retire_worker(db, self.name)

    def _serve(self, runner: Runner) -> None:
        while not self._closing.is_set():
            self._wake_ups.get()
            try:
                runner.drain(self._take, self._on_queued)
                self.ran_dry.set()
            except Exception as error:  # the next heartbeat wakes it again
                _report(error)
                self.obstacle = str(error)
        self.wake()  # so that the next idle runner sees that the pool is closing
        runner.close()

    def _take(self, db: Connection) -> Claim | None:
        if self._closing.is_set():
            return None
        toolchain = self._toolchain
        claim = leases.claim(db, self.name, toolchain.id, self._settings.lease, self._batch, toolchain.micro)
        self.obstacle = None
        if claim:
            self.wake()
        return claim

    def _beat(self) -> None:
        while True:
            try:
                self._heartbeat()
            except Exception as error:
                _report(error)
            if self._give_up.wait(self._settings.lease / _HEARTBEATS_PER_LEASE):
                return
            self.wake()  # in case a wake-up was lost

    def _heartbeat(self) -> None:
        lease, local = self._settings.lease, self._batch is not None
        held = [claim for runner in self._runners if (claim := runner.claim)]
        with self._store.write(shared=True) as db:
            activity.announce_worker(db, self.name, self._toolchain, len(self._runners), local, lease)
            lapsed = leases.renew(db, held, lease)
            if self._reaper.reap(db):
                self.wake()
        for claim in lapsed:  # cancelled, or given to another worker
            for runner in self._runners:
                runner.interrupt(claim)

    def _police(self) -> None:
        while not self._give_up.wait(_LIMIT_CHECK_SECONDS):
            for runner in self._runners:
                runner.enforce_limits()


def _report(error: Exception) -> None:
    log.warning("%s", error, exc_info=not isinstance(error, UnavailableError))
