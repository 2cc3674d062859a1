"""A target as the user knows it."""

from msgspec import Struct
from msgspec.structs import replace

from farm.spec.options import Limits
from farm.spec.target import Target


class NamedTarget(Struct, frozen=True):
    """A target with its name and default limit. Only `target` goes into a job's key."""

    name: str
    target: Target
    sram: int | None = None  # a board's SRAM, in bytes
    description: str = ""
    source: str = ""  # where the numbers come from
    cpu_clock: int | None = None  # in hertz; None is the NPU's

    def limits(self, asked: Limits) -> Limits:
        """The limits to build with: a board's SRAM and CPU clock apply unless the user gave others."""
        clock = asked.cpu_clock or self.cpu_clock
        return replace(
            asked,
            sram=self.sram if asked.sram is None else asked.sram,
            cpu_clock=None if clock == self.target.core_clock else clock,
        )
