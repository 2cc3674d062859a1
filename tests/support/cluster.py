"""The `farm` command as real processes. Run as a module, this is that command with the toy jobs added."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from click.testing import CliRunner

from farm.cli import cli, main
from tests.support import toy_jobs
from tests.support.services import wait_until
from workers.jobs import KINDS

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "tests.support.cluster"]


def farm_cli(*args, exit_code=0):
    """Run a command in this process. The result has `stdout` and `stderr`."""
    result = CliRunner().invoke(cli, list(map(str, args)), prog_name="farm", catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def farm_json(*args, exit_code=0):
    return json.loads(farm_cli(*args, "--json", exit_code=exit_code).stdout)


def is_gone(process):
    """Also true of a dead process that nobody has waited for."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Cluster:
    """Processes that share a Farm's settings. Whatever still runs at the end is killed."""

    def __init__(self, farm, folder, installed=None):
        """`installed` is a `farm` command to run in the place of this checkout's."""
        self.command = [installed] if installed else COMMAND
        self.path = {} if installed else {"PYTHONPATH": str(ROOT)}
        self.farm = farm
        self.folder = folder
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
                process.wait()

    def start(self, *args):
        settings = self.farm.settings
        environment = (
            os.environ
            | self.path
            | {
                "FARM_DB": settings.db,
                "FARM_BROKER": settings.broker or "",
                "FARM_LEASE": str(settings.lease),
            }
        )
        log = self.folder / f"{args[0]}-{len(self.processes)}.log"
        with log.open("wb") as output:
            process = psutil.Popen(
                [*self.command, *map(str, args)],
                env=environment,
                cwd=self.folder,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        process.log = log
        self.processes.append(process)
        return process

    def workers(self, count, *args):
        """Start workers of one slot each, and return once they have all announced themselves."""
        started = [self.start("worker", "-j", 1, *args) for _ in range(count)]
        for worker in started:
            wait_until(partial(self.name_of, worker), 60 + 5 * count, "a worker to start")
        return started

    def name_of(self, worker):
        assert worker.poll() is None, worker.log.read_text()
        return next((each.name for each in self.farm.workers() if f"-{worker.pid}-" in each.name), None)


if __name__ == "__main__":
    KINDS.update(toy_jobs.KINDS)
    main()
