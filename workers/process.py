"""A child process, as its parent sees it.

It is a fresh interpreter, not a fork: it shares no database connection or thread, and starts the same way on
every platform. It serves many jobs, so the compiler is imported once.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from workers.jobs import KINDS
from workers.linux import kill_group
from workers.protocol import Channel

_LOG_BYTES = 16 * 1024
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_warm: list["ChildProcess"] = []


class ChildProcess:
    def __init__(self, *preload: str) -> None:
        self.jobs_started = 0
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        # It needs no passwords. A fixed hash seed makes the order of its sets the same on every worker.
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("FARM_", "PG"))
        }
        environment |= _ONE_THREAD | {"PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "workers.child", *preload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            start_new_session=True,  # Ctrl-C is for its parent to handle
        )
        assert self.process.stdout and self.process.stdin
        self.channel = Channel(self.process.stdout, self.process.stdin)

    def take_log(self) -> str:
        """The end of what the child has printed since the last call."""
        size = self._log.seek(0, os.SEEK_END)
        if not size:
            return ""
        self._log.seek(max(0, size - _LOG_BYTES))
        text = self._log.read().decode(errors="replace")
        self._log.truncate(0)
        self._log.seek(0)
        return text.strip()

    def kill(self) -> None:
        """Kill the child, with any process that it has started."""
        if self.process.returncode is None:
            kill_group(self.process.pid)
            self.process.kill()

    def close(self) -> None:
        with suppress(OSError), self._log, self.process:  # closing a pipe to the dead may fail to flush it
            self.kill()


def start_child() -> ChildProcess:
    try:
        return _warm.pop()
    except IndexError:
        return ChildProcess()


@contextmanager
def warm_up(kind: str, children: int = 1) -> Iterator[None]:
    """Have children import the compiler before their first job, as while a command opens the store."""
    _warm.extend(ChildProcess(KINDS[kind]) for _ in range(children))
    try:
        yield
    finally:
        while _warm:
            _warm.pop().close()
