import os
import signal

import pytest

from workers.sandbox import CrashError, sandboxed


def test_a_function_runs_in_one_other_process():
    assert sandboxed(os.getpid) == sandboxed(os.getpid) != os.getpid()


def test_its_exception_reaches_the_caller():
    with pytest.raises(ValueError, match="invalid literal"):
        sandboxed(int, "x")


def test_a_crash_is_an_exception_and_the_next_call_works():
    with pytest.raises(CrashError, match="SIGSEGV"):
        sandboxed(signal.raise_signal, signal.SIGSEGV)
    assert sandboxed(signal.raise_signal, signal.SIGCONT) is None


def test_a_kill_from_outside_is_not_blamed_on_the_input():
    with pytest.raises(MemoryError):
        sandboxed(signal.raise_signal, signal.SIGKILL)
