"""farm worker and farm scheduler."""

import signal
import threading
from typing import TYPE_CHECKING

import click

from farm.cli.common import broker_option, log_to_stderr, with_farm

if TYPE_CHECKING:
    from farm import Farm


@click.command()
@click.option(
    "--grace",
    type=click.FloatRange(0, 86400),
    default=20,
    metavar="SECONDS",
    help="On SIGTERM, how long running jobs get before they are handed back.  [default: 20]",
)
@with_farm(runs_jobs=True)
def worker(farm: "Farm", grace: float) -> None:
    """Run the farm's jobs, as a Celery worker, until stopped.

    \b
    Example:
      farm worker --db postgresql://farm@db/farm --broker redis://queue -j 4
    """
    from farm.toolchain import data_plane

    log_to_stderr()
    data_plane("serve")(farm, grace)


@click.command()
@broker_option
@with_farm()
def scheduler(farm: "Farm") -> None:
    """Fire schedules, take back lost workers' jobs and repeat wake-ups, until stopped.

    Any number of schedulers may run.

    \b
    Example:
      farm scheduler --db postgresql://farm@db/farm --broker redis://queue
    """
    from farm.scheduler.service import run_scheduler

    log_to_stderr()
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    broker = farm.broker  # a bad URL is refused before the store is opened
    run_scheduler(farm.store, broker, farm.toolchain, farm.settings.lease, stop)
