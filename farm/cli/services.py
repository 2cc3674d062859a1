"""farm worker, farm scheduler and farm serve."""

import signal
import threading
from functools import partial
from typing import TYPE_CHECKING

import click

from farm.cli.common import broker_option, log_to_stderr, target_options, with_farm
from farm.targets import NamedTarget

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
@click.option("--device-only", is_flag=True, help="Take no jobs but the device's.")
@partial(target_options, optional=True)
@with_farm(runs_jobs=True)
def worker(
    farm: "Farm",
    grace: float,
    device_only: bool,
    targets: list[NamedTarget] | None,
    memory_mode: str | None = None,
) -> None:
    """Run the farm's jobs, as a Celery worker, until stopped.

    With -t and --runner it also offers a device, which one job at a time holds for up to --job-timeout.

    \b
    Example:
      farm worker --db postgresql://farm@db/farm --broker redis://queue -j 4
      farm worker -t corstone-300 --runner farm-runner-qemu
    """
    from farm.toolchain import data_plane

    if bool(targets) != (farm.runner is not None) or ((device_only or memory_mode) and not targets):
        raise click.UsageError("A device needs both -t TARGET and --runner COMMAND.")
    log_to_stderr()
    data_plane("serve")(farm, grace, targets or (), device_only)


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


@click.command()
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", show_default=True, help="Listen here.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="[default: 8000]")
@click.option(
    "--allow-host",
    "allow_hosts",
    multiple=True,
    envvar="FARM_ALLOW_HOSTS",
    metavar="NAME",
    help="Answer to this host name too.  [env: FARM_ALLOW_HOSTS]",
)
@with_farm()
def serve(farm: "Farm", host: str, port: int, allow_hosts: tuple[str, ...]) -> None:
    """Serve read-only pages on the store, until stopped.

    There is no login, and whoever reaches the pages can download every model. To share them, put your own
    login in front.

    \b
    Example:
      farm serve --port 8080 --allow-host farm.example.com
    """
    log_to_stderr()
    farm.serve(host, port, allow_hosts=allow_hosts)
