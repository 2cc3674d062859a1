"""Calling a runner: one at a time on its device, for a limited time, and leaving no process behind."""

import fcntl
import os
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from shutil import which
from typing import IO

from msgspec import Struct
from platformdirs import user_cache_path

from farm.spec.errors import DeviceError, UsageError
from farm.spec.jobs import digest
from workers.linux import how_it_ended

# Leads the runner's process group, and kills it once its input closes, however the job's process ended.
_WATCHDOG = ("/bin/sh", "-c", "read line; kill -s KILL 0")
_SECRETS = ("FARM_DB", "FARM_BROKER", "PG")
_LOG_BYTES, _LINES_IN_MESSAGE, _MESSAGE_LENGTH = 8192, 3, 800


class RunnerCommand(Struct, frozen=True):
    """It comes from a worker's own flags, and never goes through the store."""

    words: list[str]
    environment: dict[str, str]
    seconds: float

    @classmethod
    def parse(cls, text: str, seconds: float) -> "RunnerCommand":
        try:
            name, *arguments = shlex.split(text)
        except ValueError:
            raise UsageError("--runner is empty, or has a quote that does not close.") from None
        # The farm's own runners are found even where its virtual environment is not on the PATH.
        program = which(name) or which(name, path=sysconfig.get_path("scripts"))
        if not program:
            raise UsageError(f"The runner {name!r} was not found, or is not executable. It gets no shell.")
        environment = {key: value for key, value in os.environ.items() if not key.startswith(_SECRETS)}
        return cls([str(Path(program).absolute()), *arguments], environment, seconds)

    @property
    def name(self) -> str:
        """Its arguments may hold passwords, so messages name only the program."""
        return Path(self.words[0]).name

    def call(self, folder: Path) -> None:
        """Equal commands on one machine mean one device, and take turns."""
        locks = user_cache_path("npu-farm", appauthor=False, ensure_exists=True)
        with (locks / f"device-{digest(self.words)[:16]}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with tempfile.TemporaryFile() as log:
                failure = self._run(folder, log, lock.fileno())
                log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
                printed = log.read().decode(errors="replace").strip()
        print(printed)
        if failure:
            said = " ".join(printed.splitlines()[-_LINES_IN_MESSAGE:])[-_MESSAGE_LENGTH:]
            raise DeviceError(f"The runner {self.name} {failure}. {said}".strip())

    def _run(self, folder: Path, log: IO[bytes], lock: int) -> str | None:
        """The watchdog shares the lock, so the device is free only once the runner's processes are killed."""
        with subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0, pass_fds=[lock]) as watchdog:
            try:
                code = subprocess.call(
                    [*self.words, folder],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=self.environment,
                    process_group=watchdog.pid,
                    timeout=self.seconds,
                )
            except subprocess.TimeoutExpired:
                return (
                    f"was stopped after {self.seconds:g} s: its device has hung, or needs more --job-timeout"
                )
            except OSError as error:
                return f"could not be started: {error.strerror}"
        return f"failed with {how_it_ended(code)}" if code else None
