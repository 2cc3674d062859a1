"""A worker: a few slots that claim jobs when woken, and keep their leases alive."""

import logging
import os
import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from farm.scheduler.reaper import Reaper
from farm.settings import Settings
from farm.spec.errors import UnavailableError
from farm.store import activity, devices, leases
from farm.store.database import Store
from farm.store.leases import Claim
from farm.toolchain import Toolchain
from workers.devices.command import RunnerCommand
from workers.slot import Slot

_HEARTBEATS_PER_LEASE = 5
_LIMIT_CHECK_SECONDS = 0.25

log = logging.getLogger(__name__)


class DeviceOffer(NamedTuple):
    runner: RunnerCommand
    targets: dict[str, str]  # the name of each queue that it serves; with none, it serves any
    exclusive: bool = False  # the pool runs no other jobs


class Pool:
    """A worker's slots and heartbeat. Its threads only wait, so native code cannot stall them."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        toolchain: Toolchain,
        *,
        batch: int | None = None,
        device: DeviceOffer | None = None,
        on_queued: Callable[[], None] = lambda: None,
    ) -> None:
        """A pool for any job, or for one `batch`'s. `on_queued` tells other pools of new jobs."""
        self.name = f"{socket.gethostname()}-{os.getpid()}-{os.urandom(2).hex()}"
        self.ran_dry = threading.Event()  # set whenever a slot finds nothing to claim
        self.obstacle: str | None = None  # why a slot last failed to claim or commit
        self._store = store
        self._settings = settings
        self._toolchain = toolchain
        self._batch = batch
        self._reaper = Reaper(settings.lease)
        self._on_queued = on_queued
        self._device = device
        self._wake_ups: queue.Queue[None] = queue.Queue(maxsize=1)
        self._device_wake_ups: queue.Queue[None] = queue.Queue(maxsize=1)
        self._hurried = False
        self._closing = threading.Event()  # claim no more
        self._give_up = threading.Event()  # and drop what is running
        self.ordinary_slots = 0 if device and device.exclusive else settings.slots
        runners = [None] * self.ordinary_slots + ([device.runner] if device else [])
        self._slots = [Slot(store, settings, toolchain.id, self._give_up, runner) for runner in runners]
        self._threads = [
            threading.Thread(target=self._serve, args=[each], daemon=True) for each in self._slots
        ]
        self._keepers = [threading.Thread(target=task, daemon=True) for task in (self._beat, self._police)]

    def start(self) -> None:
        self.wake()
        for thread in self._threads + self._keepers:
            thread.start()

    def wake(self) -> None:
        """Have one idle slot look for a job. If it finds one, it wakes the next."""
        for wake_ups in self._wake_ups, self._device_wake_ups:
            with suppress(queue.Full):
                wake_ups.put_nowait(None)

    def hurry(self) -> None:
        """End the grace that `stop` gives. It takes no lock, so a signal handler may call it."""
        self._hurried = True

    def stop(self, grace: float = 0.0) -> None:
        """Give running jobs this long to finish, then hand them back to the queue."""
        self._closing.set()
        log.info("Stopping: running jobs have %g s to finish", grace)
        self.wake()
        deadline = time.monotonic() + grace
        for thread in self._threads:
            while thread.is_alive() and time.monotonic() < deadline and not self._hurried:
                thread.join(0.05)
        self._give_up.set()
        for thread in self._threads:
            while thread.is_alive():
                for each in self._slots:
                    each.interrupt(each.claim)
                thread.join(0.05)
        for thread in self._keepers:
            thread.join()
        with suppress(UnavailableError), self._store.write(shared=True) as db:
            activity.retire_worker(db, self.name)

    def _serve(self, slot: Slot) -> None:
        while not self._closing.is_set():
            (self._device_wake_ups if slot.runner else self._wake_ups).get()
            try:
                slot.drain(partial(self._take, slot), self._tell_of_jobs)
                self.ran_dry.set()
            except Exception as error:  # the next heartbeat wakes it again
                _report(error)
                self.obstacle = str(error)
        self.wake()  # so that the next idle slot sees that the pool is closing
        slot.close()

    def _tell_of_jobs(self) -> None:
        if self._device:  # its slot and the others queue jobs for each other
            self.wake()
        self._on_queued()

    def _take(self, slot: Slot, db: Connection) -> Claim | None:
        if self._closing.is_set():
            return None
        toolchain, queues = self._toolchain, self._device.targets if slot.runner and self._device else None
        claim = leases.claim(
            db, self.name, toolchain.id, self._settings.lease, self._batch, toolchain.micro, queues
        )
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
        held = [claim for slot in self._slots if (claim := slot.claim)]
        with self._store.write(shared=True) as db:
            activity.announce_worker(db, self.name, self._toolchain, self.ordinary_slots, local, lease)
            if self._device and self._device.targets:
                devices.announce_device(db, self.name, self._device.runner.name, self._device.targets)
            lapsed = leases.renew(db, held, lease)
            if self._reaper.reap(db):
                self.wake()
        for claim in lapsed:  # cancelled, or given to another worker
            for slot in self._slots:
                slot.interrupt(claim)

    def _police(self) -> None:
        while not self._give_up.wait(_LIMIT_CHECK_SECONDS):
            for slot in self._slots:
                slot.enforce_limits()


def _report(error: Exception) -> None:
    log.warning("%s", error, exc_info=not isinstance(error, UnavailableError))
