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

    def limits(self, asked: Limits) -> Limits:
        """The limits to build with: a board's SRAM applies unless the user gave a size."""
        return replace(asked, sram=self.sram) if asked.sram is None else asked
