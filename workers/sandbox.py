"""Calls native code in a process of its own, so that a crash is an exception to the caller.

`multiprocessing` is no help, since a daemonic worker may not use it. Each function's process starts on first
use and is kept: a fork for each call would cost more than most calls do.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from workers.linux import SIGNALS_FROM_OUTSIDE, die_with_parent, how_it_ended

P = ParamSpec("P")
T = TypeVar("T")

_sandboxes: dict[tuple[int, object], "subprocess.Popen[bytes]"] = {}


class CrashError(Exception):
    """The function has ended its process. The message says how, such as "SIGSEGV"."""


def sandboxed(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """The function's result, or its exception. It is at the top of a module that is quick to import."""
    key = os.getpid(), function  # a fork of this process gets its own
    is_fresh = key not in _sandboxes
    if is_fresh:
        _sandboxes[key] = _start()
    process = _sandboxes[key]
    assert process.stdin and process.stdout
    try:
        pickle.dump((function, args, kwargs), process.stdin)
        process.stdin.flush()
        result, error = pickle.load(process.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        ending = how_it_ended(process.wait())
        _stop(key)
        if not is_fresh:  # an earlier call may have done the harm
            return sandboxed(function, *args, **kwargs)
        raise MemoryError if ending in SIGNALS_FROM_OUTSIDE else CrashError(ending) from None
    except BaseException:  # an interrupted call would leave its answer for the next
        _stop(key)
        raise
    if error:
        raise error
    value: T = result
    return value


def _start() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )


def _stop(key: tuple[int, object]) -> None:
    with suppress(OSError), _sandboxes.pop(key) as process:
        process.kill()


@atexit.register
def _stop_all() -> None:
    for key in [key for key in _sandboxes if key[0] == os.getpid()]:
        _stop(key)


def _serve() -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the caller to handle
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # what native code prints must not go down the pipe
    with suppress(EOFError):
        while True:
            function, args, kwargs = pickle.load(sys.stdin.buffer)
            reply: tuple[Any, Exception | None]
            try:
                reply = function(*args, **kwargs), None
            except Exception as error:
                reply = None, error
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    _serve()
