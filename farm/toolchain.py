"""The compiler as installed here: its identity, which is part of every key, and how to start it."""

import hashlib
import os
from functools import cache
from glob import glob
from importlib.metadata import PackageNotFoundError, distribution, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec import Struct

from farm.spec.jobs import digest

# What can change a job's answer. The files are read, never imported.
_COMPILER_FOLDERS = (("workers", "jobs"), ("workers", "npu"), ("workers", "pipeline"), ("farm", "spec"))


class Toolchain(Struct, frozen=True):
    id: str
    vela: str
    litert: str
    source: str
    # The versions of the optional references: tflite-micro's, then "+tosa" and tosa-tools'. They are no part
    # of `id`, since a client and its workers may differ: a job's key gains them from the worker that ends it.
    micro: str = ""


def read_toolchain() -> Toolchain:
    parts = version("ethos-u-vela"), version("ai-edge-litert"), _source_digest()
    micro, tosa = map(_optional_version, ("tflite-micro", "tosa-tools"))
    return Toolchain(digest(*parts)[:16], *parts, micro + (tosa and f"+tosa{tosa}"))


@cache
def data_plane(name: str) -> Any:
    """One of the functions that `workers` offers as an entry point."""
    return distribution("npu-farm").entry_points.select(group="npu_farm.workers")[name].load()


def _optional_version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return ""


def _source_digest() -> str:
    sources = hashlib.sha256()
    for package, folder in _COMPILER_FOLDERS:
        spec = find_spec(package)
        assert spec and spec.origin
        root = Path(spec.origin).with_name(folder)
        # glob on text is several times quicker than Path.rglob, and every command pays for this.
        found = glob("**/*.py", root_dir=root, recursive=True)  # noqa: PTH207
        for name in sorted(name.replace(os.sep, "/") for name in found):
            text = (root / name).read_bytes().replace(b"\r\n", b"\n")
            sources.update(f"{folder}/{name} {len(text)}\n".encode() + text)
    return sources.hexdigest()
