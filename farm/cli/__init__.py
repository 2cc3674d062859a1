"""The command line: parse, call `farm.Farm`, render."""

import gc
import io
import signal
import sys

from farm.cli.group import cli

__all__ = ["cli", "main"]


def main() -> None:
    # Importing SQLAlchemy makes many objects and no garbage; by default they are all scanned often.
    gc.set_threshold(200_000, 20, 20)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled CI run hands its jobs back too
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot carry every model's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="farm")
    finally:
        gc.freeze()  # spares the exit a last pass over them
