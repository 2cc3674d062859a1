"""The scheduler. All that matters is in the store, so any number may run, and any may be killed."""

import logging
import threading
from collections.abc import Callable

from farm.scheduler.broker import Broker
from farm.scheduler.nightly import fire_schedules, stranded_runs
from farm.scheduler.reaper import Reaper
from farm.spec.errors import FarmError
from farm.store.activity import any_queued
from farm.store.database import Store
from farm.toolchain import Toolchain

TICK_SECONDS = 1.0

log = logging.getLogger(__name__)


def run_scheduler(
    store: Store, broker: Broker | None, toolchain: Toolchain, lease: float, stop: threading.Event
) -> None:
    if broker is None:
        log.warning("There is no broker, so workers will find new jobs only at their next heartbeat.")
    log.info("Scheduling for %s, with toolchain %s", store, toolchain.id)
    reaper = Reaper(lease)
    told: set[str] = set()

    def requeue_lost_jobs() -> None:
        with store.write(shared=True) as db:
            reaper.reap(db)

    def start_due_runs() -> None:
        fire_schedules(store, toolchain)

    def warn_of_stranded_runs() -> None:
        nonlocal told
        warnings = set(stranded_runs(store).values())
        for warning in sorted(warnings - told):
            log.warning("%s", warning)
        told = warnings

    def repeat_wake_up() -> None:
        with store.read() as db:
            queued = any_queued(db)
        if queued and broker:
            broker.wake_workers()

    while not stop.is_set():
        for duty in (requeue_lost_jobs, start_due_runs, warn_of_stranded_runs, repeat_wake_up):
            _try(duty)
        stop.wait(TICK_SECONDS)


def _try(duty: Callable[[], None]) -> None:
    """Run a duty so that its failure holds up neither the others nor the next tick."""
    try:
        duty()
    except FarmError as error:
        log.warning("%s", error)
    except Exception:
        log.exception("The scheduler failed in %s", duty.__name__)
