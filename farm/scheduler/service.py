"""The scheduler. It keeps no state of its own, so any number may run, and any may be killed."""

import logging
import threading
from collections.abc import Callable

from farm.api.session import Session
from farm.scheduler.nightly import fire_schedules
from farm.scheduler.reaper import Reaper
from farm.spec.errors import FarmError
from farm.store.activity import any_queued

TICK_SECONDS = 1.0

log = logging.getLogger(__name__)


def run_scheduler(farm: Session, stop: threading.Event) -> None:
    if farm.broker is None:  # asking also refuses a bad URL now, and not at the first nightly
        log.warning("There is no broker, so workers will find new jobs only at their next heartbeat.")
    log.info("Scheduling for %s", farm.store)
    reaper = Reaper(farm.settings.lease)

    def requeue_lost_jobs(farm: Session) -> None:
        with farm.store.write(shared=True) as db:
            reaper.reap(db)

    while not stop.is_set():
        for duty in (requeue_lost_jobs, fire_schedules, repeat_wake_up):
            _try(duty, farm)
        stop.wait(TICK_SECONDS)


def _try(duty: Callable[[Session], object], farm: Session) -> None:
    """One duty's failure holds up neither the others nor the next tick."""
    try:
        duty(farm)
    except FarmError as error:
        log.warning("%s", error)
    except Exception:
        log.exception("The scheduler failed in %s", duty.__name__)


def repeat_wake_up(farm: Session) -> None:
    with farm.store.read() as db:
        queued = any_queued(db)
    if queued and farm.broker:
        farm.broker.wake_workers()
