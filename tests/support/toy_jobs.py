"""Kinds of job that misbehave or fan out on demand, to exercise the farm without the compiler."""

import ctypes
import os
import signal
import time
from pathlib import Path

from msgspec import Struct

from farm.spec.errors import ModelError, NoFitError
from farm.spec.jobs import Call
from farm.spec.request import Model, Request


class Plan(Struct, frozen=True):
    """What a toy job does. `trace` is a file that gets a line, with the process id, each time it runs."""

    act: str = "echo"
    value: str = ""
    trace: str = ""
    rounds: tuple[tuple["Plan", ...], ...] = ()


class Args(Struct):
    options: Plan


KINDS = {"toy": f"{__name__}:run"}


def toy(act="echo", value="", trace="", rounds=(), size=1):
    """A request. A larger `size` counts as a longer job."""
    return Request("toy", Model("toy", b"m" * size), "none", None, Plan(act, str(value), str(trace), rounds))


def run(job, args: Args):
    plan = args.options
    if plan.trace:
        with Path(plan.trace).open("a") as trace:
            trace.write(f"{plan.value} {os.getpid()}\n")
    if plan.rounds:
        return [[_summary(outcome) for outcome in job.gather(_calls(plans))] for plans in plan.rounds]
    return globals()[plan.act](job, plan.value)


def _calls(plans):
    return [Call("toy", Args(plan)) for plan in plans]


def _summary(outcome):
    return outcome.failure.cause if outcome.failure else outcome.value(object)


def echo(job, value):
    print(f"echoing {value}")
    return value


def sleep(job, seconds):
    time.sleep(float(seconds))


def block(job, gate):
    """Wait in native code, holding the GIL as Regor does, until the file exists."""
    while not Path(gate).exists():
        ctypes.PyDLL(None).usleep(20_000)
    return "opened"


def refuse(job, message):
    raise ModelError(message)


def overflow(job, message):
    raise NoFitError(message)


def fault(job, key):
    return {}[key]


def segfault(job, _):
    ctypes.string_at(0)


def poison(job, _):
    os.environ["POISONED"] = "1"


def segfault_if_poisoned(job, value):
    return segfault(job, value) if "POISONED" in os.environ else value


def be_killed(job, _):
    os.kill(os.getpid(), signal.SIGKILL)


def hoard(job, _):
    held = b"x" * 300 * 2**20
    time.sleep(60)
    return len(held)


def put(job, text):
    return job.put(text.encode())


def read(job, blob):
    return job.blob(blob).decode()


def relay(job, text):
    """One sub-job makes a blob, and another reads it."""
    blob = job.call("toy", Args(Plan("put", text.partition(":")[0])), str)
    return job.call("toy", Args(Plan("read", blob)), str) + text.partition(":")[2]


def record(job, letter):
    job.put_block_record({"layer": letter}, letter.upper())


def spell(job, word):
    """Look letters up as a tune does its layers, having sub-jobs make the records that the store lacks."""
    signatures = [{"layer": letter} for letter in word]

    def unseen():
        found = job.block_records(signatures, str)
        return [letter for letter, known in zip(word, found, strict=True) if known is None]

    missing = job.once("missing", list[str], unseen)
    job.gather(_calls(Plan("record", letter) for letter in missing))
    return ["".join(job.block_records(signatures, str)), "".join(missing)]


def count(job, rounds):
    """Hand a new blob to a sub-job, round after round."""
    blobs = (job.put(str(number).encode()) for number in range(int(rounds)))
    return "".join(job.call("toy", Args(Plan("read", blob)), str) for blob in blobs)
