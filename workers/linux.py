"""The calls that only Linux has. Elsewhere there is no memory limit, and an orphan ends with its job."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1
SIGNALS_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")


def die_with_parent() -> None:
    """Have the kernel kill this process when the thread that started it ends, even inside native code."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def kill_group(leader: int) -> None:
    if sys.platform == "linux":
        with suppress(ProcessLookupError):
            os.killpg(leader, signal.SIGKILL)


def how_it_ended(exit_code: int) -> str:
    return next((each.name for each in signal.Signals if each == -exit_code), f"exit code {exit_code}")


def resident_bytes(pid: int) -> int:
    """The memory of a process, and of those that its main thread has started."""
    own, children = 0, []
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        children = Path(f"/proc/{pid}/task/{pid}/children").read_bytes().split()
    return own + sum(resident_bytes(int(child)) for child in children)
