"""The command line: parse, call `farm.Farm`, render."""

import errno
import gc
import io
import os
import signal
import sys
from contextlib import suppress

from farm.cli.group import cli

__all__ = ["cli", "main", "main_as_vela"]


def main_as_vela() -> None:
    main("vela", *sys.argv[1:])


def main(*arguments: str) -> None:
    # Importing SQLAlchemy makes many objects and no garbage; by default they are all scanned often.
    gc.set_threshold(200_000, 20, 20)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled CI run hands its jobs back too
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot carry every model's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(arguments or None, prog_name="farm")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would flush it again
        with suppress(OSError):
            print(f"Error: Cannot write the output: {error.strerror}.", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # spares the exit a last pass over them
