"""Times and clock rates, as people write them."""

import re

from farm.spec.errors import UsageError

Time = float | str  # milliseconds, or text such as "30ms"
Clock = float | str  # hertz, or text such as "400MHz"

_MILLISECONDS = {"": 1, "ms": 1, "s": 1e3, "us": 1e-3, "\N{GREEK SMALL LETTER MU}s": 1e-3}
_HERTZ = {"": 1, "hz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
_QUANTITY = re.compile(
    r"(?P<number>([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})(e[-+]?[0-9]{1,2})?)\s*(?P<unit>\w*)"
)


def parse_time(time: Time) -> float:
    """Milliseconds in `30`, `30ms`, `0.5s` or `800us`."""
    if (milliseconds := round(_quantity(time, _MILLISECONDS), 6)) <= 0:
        raise UsageError(f"{time!r} is not a time above 0. Write it as 30ms, 0.5s or 800us.")
    return milliseconds


def parse_clock(clock: Clock) -> int:
    if not 1e6 <= (hertz := _quantity(clock, _HERTZ)) <= 1e11:
        raise UsageError(f"{clock!r} is not a clock rate from 1MHz to 100GHz. Write it as 400MHz.")
    return round(hertz)


def format_time(milliseconds: float, digits: int = 3) -> str:
    return (
        f"{milliseconds:,.0f} ms" if milliseconds >= 10 ** (digits - 1) else f"{milliseconds:.{digits}g} ms"
    )


def _quantity(value: float | str, units: dict[str, float]) -> float:
    """0 if it is none."""
    match = _QUANTITY.fullmatch(str(value).strip().casefold().replace("_", ""))
    return float(match["number"]) * units.get(match["unit"], 0) if match else 0
