"""Sizes in bytes, as people write them."""

import re

from msgspec.structs import replace

from farm.spec.errors import UsageError
from farm.spec.options import Limits
from farm.spec.times import Clock, Time, parse_clock, parse_time

Size = int | str  # bytes, or text such as "24KiB"

KIB = 1024
MIB = 1024 * KIB
LARGEST_SIZE = 1 << 40  # the widest address bus of any Ethos-U

# Data sheets and linker scripts write KB and K for 1,024 bytes, so those mean the same as KiB.
_UNITS = {"": 1, "k": KIB, "m": MIB, "g": 1024 * MIB}
_SIZE = re.compile(r"(?P<number>\d{1,20}(\.\d{1,20})?)\s*((?P<unit>[kmg])(i?b)?|b|bytes)?", re.I | re.A)


def parse_size(size: Size) -> int:
    """Bytes in `24576`, `24KiB` or `1.5MiB`, rounded down."""
    match = _SIZE.fullmatch(str(size).strip().replace("_", ""))
    if match is None or ("." in match["number"] and not match["unit"]):
        raise UsageError(f"{size!r} is not a size. Write whole bytes or use a unit: 24576, 24KiB, 1.5MiB.")
    count = int(float(match["number"]) * _UNITS[(match["unit"] or "").lower()])
    if count > LARGEST_SIZE:
        raise UsageError(f"{size!r} is more than an Ethos-U can address (1024GiB).")
    return count


def parse_limits(
    sram: Size | None, flash: Size | None, reserve: Size | None, latency: Time | None, cpu_clock: Clock | None
) -> Limits:
    limits = Limits(*(None if size is None else parse_size(size) for size in (sram, flash, reserve)))
    return replace(
        limits,
        latency=None if latency is None else parse_time(latency),
        cpu_clock=None if cpu_clock is None else parse_clock(cpu_clock),
    )


def format_size(count: int) -> str:
    """A rounded size for display, such as `24 KiB`."""
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if abs(count) >= unit:
            return f"{round(count / unit, 2 if unit == MIB else 1):g} {name}"
    return f"{count} B"
