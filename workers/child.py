"""The child process: it runs one job after another, and is the only place where native code meets a model."""

import faulthandler
import gc
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pkgutil import resolve_name
from typing import Any, get_type_hints

import msgspec

from farm.spec.errors import DeviceError, FarmError, NoFitError
from farm.spec.jobs import Failure, JobFailedError, Outcome, Products
from workers.jobs.context import Job, Suspended
from workers.linux import die_with_parent
from workers.protocol import Channel, Done, Start


def main(preload: list[str]) -> None:
    die_with_parent()
    slot = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # what native code prints goes to the log, not down the pipe
    faulthandler.enable()
    # The default thresholds have the collector walk every model's objects over and over.
    gc.set_threshold(50_000, 20, 20)
    for function in preload:
        with suppress(Exception):  # the job that needs it will meet the same error, and report it
            _load(function)
    with suppress(EOFError):
        while True:
            start = slot.receive(Start)
            with suppress(Suspended):
                slot.send(_run(start, Job(slot, start.memo, start.runner)))


def _run(start: Start, job: Job) -> Done:
    try:
        function, decoder = _load(start.function)
        result = msgspec.json.encode(function(job, decoder.decode(start.args)))
    except Exception as error:
        return Done(Outcome(failure=_failure(error)), Products())
    job.products.is_sample = job.is_sample
    return Done(Outcome(result), job.products)


@cache
def _load(name: str) -> tuple[Callable[[Job, Any], object], msgspec.json.Decoder[Any]]:
    function = resolve_name(name)
    return function, msgspec.json.Decoder(get_type_hints(function)["args"])


def _failure(error: Exception) -> Failure:
    message = str(error).encode(errors="replace").decode()
    match error:
        case JobFailedError():
            return error.failure
        case NoFitError():
            return Failure("no_fit", message)
        case DeviceError():
            return Failure("device", message)
        case FarmError():
            return Failure("model", message)
        case MemoryError():
            return Failure("memory", "The job ran out of memory. Try again on a machine with more.")
    traceback.print_exception(error)
    return Failure(
        "bug", f"A fault in npu-farm ({type(error).__name__}: {message}). `farm logs` has the details."
    )


if __name__ == "__main__":
    main(sys.argv[1:])
