"""What the benchmarks that run whole commands share. It imports nothing heavy."""

import compileall
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

FARM, VELA = (str(Path(sys.executable).with_name(name)) for name in ("farm", "vela"))
# Left alone, numpy's BLAS starts a thread for each core in every process, which slows Vela most of all.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def usage_of(command: Sequence[str], folder: Path) -> resource.struct_rusage | None:
    """Runs it quietly, with a local store in that folder. None if it fails."""
    environment = os.environ | ONE_THREAD | {"FARM_DB": "farm.db", "FARM_BROKER": ""}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=quiet, stderr=quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    return None if status else usage


def compile_sources() -> None:
    """As installing does, and has done for Vela."""
    for package in ("farm", "workers"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
