"""`farm worker`: a Celery worker whose one task wakes a pool of slots."""

import logging
import os
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from celery.signals import worker_shutting_down

from farm.api.session import Session
from farm.scheduler.broker import WAKE_TASK, Broker
from farm.spec.errors import FarmError, UnavailableError, UsageError
from farm.spec.jobs import target_id
from farm.store.schema import open_store
from farm.targets import NamedTarget
from farm.toolchain import Toolchain, read_toolchain
from workers.devices.command import RunnerCommand
from workers.pool import DeviceOffer, Pool
from workers.process import warm_up

_TOOLCHAIN_CHECK_SECONDS = 10

log = logging.getLogger(__name__)


def serve(
    farm: Session, grace: float, targets: Sequence[NamedTarget] = (), device_only: bool = False
) -> None:
    """Work until SIGTERM or SIGINT, then give the running jobs `grace` seconds to finish.

    The session's runner, if it has one, is offered as a device for the `targets`.
    """
    broker = farm.broker
    if broker is None:
        raise UsageError("A worker needs a broker: set --broker or FARM_BROKER to a Redis URL.")

    device = None
    if farm.runner is not None:
        queues = {target_id(named.target): named.name for named in targets}
        device = DeviceOffer(RunnerCommand.parse(farm.runner, farm.settings.job_timeout), queues, device_only)

    store = open_store(farm.settings.db, ping=False)
    queued, replaced, signalled = threading.Event(), threading.Event(), threading.Event()
    worker_shutting_down.connect(lambda **_: signalled.set(), weak=False)
    pool = Pool(store, farm.settings, farm.toolchain, device=device, on_queued=queued.set)

    @broker.app.task(name=WAKE_TASK, shared=False)  # type: ignore[untyped-decorator]
    def wake() -> None:
        pool.wake()

    # Celery's own pools lose or repeat a task when a process dies, so it runs nothing but the wake-up.
    worker = broker.app.Worker(
        hostname=pool.name,
        pool="solo",
        concurrency=1,
        quiet=True,
        loglevel="WARNING",
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    log.info(
        "Worker %s: %d slots, toolchain %s, %s", pool.name, pool.ordinary_slots, farm.toolchain.id, store
    )
    threading.Thread(target=_relay_wake_ups, args=(broker, queued), daemon=True).start()
    threading.Thread(target=_watch_toolchain, args=(farm.toolchain, replaced), daemon=True).start()
    with warm_up("build", pool.ordinary_slots):
        pool.start()
        try:
            with suppress(KeyboardInterrupt):  # a signal may come before Celery has set its own handlers
                worker.start()
        finally:
            signal.signal(signal.SIGINT, lambda *_: pool.hurry())  # as Celery promises of a second Ctrl-C
            pool.stop(0 if replaced.is_set() else grace)
    if replaced.is_set():
        raise FarmError("npu-farm, Vela, LiteRT or an extra changed under this worker. Start it again.")
    if worker.exitcode and not signalled.is_set():  # Celery logs a fatal error, and returns as usual
        raise FarmError("Celery stopped with the error above. Start the worker again.")


def _relay_wake_ups(broker: Broker, queued: threading.Event) -> None:
    """Tell the other workers of new jobs, without letting a slow broker hold up a slot."""
    while queued.wait():
        queued.clear()
        with suppress(UnavailableError):  # they also look for jobs at each heartbeat
            broker.wake_workers()


def _watch_toolchain(running: Toolchain, replaced: threading.Event) -> None:
    """Stop if the installation changes, or new children would store its results under the old one's keys."""
    with suppress(OSError, ImportError):  # it is being replaced right now
        while read_toolchain() == running:
            time.sleep(_TOOLCHAIN_CHECK_SECONDS)
    replaced.set()
    os.kill(os.getpid(), signal.SIGTERM)
