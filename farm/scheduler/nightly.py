"""Starting the sweeps whose time has come."""

import logging
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from farm.records import Schedule
from farm.scheduler.waiting import missing_device, missing_worker
from farm.spec.errors import UsageError
from farm.store.activity import batch_toolchain, workers_micros
from farm.store.batches import BACKGROUND, submit
from farm.store.blobs import upload_one
from farm.store.database import Store
from farm.store.schedules import list_schedules, now, put_schedule, take_turn
from farm.sweep.cron import next_firing
from farm.sweep.manifest import read_manifest
from farm.toolchain import Toolchain

log = logging.getLogger(__name__)


def fire_schedules(store: Store, toolchain: Toolchain) -> None:
    """Submit a run for each schedule that is due.

    A schedule moves on in the transaction that creates its run, so each turn fires once however many
    schedulers there are. It moves past the present, so the turns missed in downtime make one run.
    """
    with store.read() as db:
        due = list_schedules(db, due_only=True)
    for schedule in due:
        _fire(store, toolchain, schedule)


def stranded_runs(store: Store) -> dict[str, str]:
    """For each schedule whose last run waits for a worker that is not there, a sentence that says so."""
    stranded = {}
    with store.read() as db:
        for schedule in list_schedules(db):
            if not (run := schedule.last_run) or not (toolchain := batch_toolchain(db, run)):
                continue
            if obstacle := missing_worker(store, db, toolchain) or missing_device(db, run, toolchain):
                stranded[schedule.name] = f"Run {schedule.name}@{run} cannot go on. {obstacle}"
    return stranded


def _fire(store: Store, toolchain: Toolchain, due: Schedule) -> None:
    try:
        manifest = read_manifest(Path(due.manifest))
        cron = manifest.required_schedule()
        requests = manifest.requests(partial(upload_one, store))
    except UsageError as error:
        _skip(store, due, str(error))
        return
    with store.write() as db:
        next_at = next_firing(cron, now(db))
        if not take_turn(db, due, next_at):
            return
        micros = workers_micros(db, toolchain)
        run = submit(db, toolchain, requests, name=manifest.name, priority=BACKGROUND, micros=micros)
        put_schedule(db, replace(due, cron=cron, next_at=next_at, last_run=run, last_error=None))
    log.info("Started run %s@%d", manifest.name, run)


def _skip(store: Store, due: Schedule, error: str) -> None:
    with store.write() as db:
        next_at = next_firing(due.cron, now(db))
        if take_turn(db, due, next_at):
            put_schedule(db, replace(due, next_at=next_at, last_error=error))
            log.warning("Schedule %s did not run: %s", due.name, error)
