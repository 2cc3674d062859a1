"""What a user's limits leave for the memory that a schedule controls."""

from typing import NamedTuple

from msgspec.structs import replace

from farm.spec.build import Footprint
from farm.spec.options import Limits
from farm.spec.target import Target
from workers.pipeline.tune.limits import fits


class Budget(NamedTuple):
    target: Target
    limits: Limits
    reserve: int
    most: Footprint | None = None  # a compiled input's, whose arena and cache bound those of its tuned form

    def fast_bytes(self, flash_bytes: int) -> int | None:
        """For the arena or the dedicated cache, beside that many bytes of constants. None is unlimited."""
        sizes = [self.target.cache_size] if self.target.has_dedicated_cache else []
        if self.limits.sram is not None and self.target.is_sram(self.target.cache_port):
            constants = flash_bytes if self.target.is_sram(self.target.const_port) else 0
            sizes.append(max(self.limits.sram - self.reserve - constants, 0))
        if self.most:
            sizes.append(
                self.most.fast_scratch_bytes if self.target.has_dedicated_cache else self.most.arena_bytes
            )
        return min((size for size in sizes if size is not None), default=None)

    def within(self, footprint: Footprint) -> "Budget":
        """With no more SRAM than that build takes."""
        return self._replace(limits=replace(self.limits, sram=footprint.sram_bytes + self.reserve))

    def admits(self, footprint: Footprint, cycles: int) -> bool:
        return (
            fits(footprint, self.reserve, self.limits)
            and self.is_no_larger(footprint)
            and self.is_quick_enough(cycles)
        )

    def is_no_larger(self, footprint: Footprint) -> bool:
        most = self.most or footprint
        return (
            footprint.arena_bytes <= most.arena_bytes
            and footprint.fast_scratch_bytes <= most.fast_scratch_bytes
            and footprint.sram_bytes <= most.sram_bytes
        )

    def is_quick_enough(self, cycles: int) -> bool:
        return self.limits.cycles is None or cycles <= self.limits.cycles

    def memory(self, footprint: Footprint) -> int:
        """What `--goal sram` makes least."""
        return footprint.arena_bytes if self.target.has_dedicated_cache else footprint.sram_bytes
