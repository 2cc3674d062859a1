"""What the benchmarks that run whole commands share. It imports nothing heavy."""

import compileall
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FARM, VELA = (str(Path(sys.executable).with_name(name)) for name in ("farm", "vela"))


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def compile_sources() -> None:
    """As installing does, and has done for Vela."""
    for package in ("farm", "workers"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
