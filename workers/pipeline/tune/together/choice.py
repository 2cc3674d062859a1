"""One candidate for each model of a group: the best combination within the limits."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from farm.spec.options import Goal, Limits
from farm.spec.sharing import whole_lines
from farm.spec.target import Target


class Claim(NamedTuple):
    """What a candidate, or a combination of them, asks for. The first two are shared, and the rest add up."""

    passing: int = 0  # bytes of the arena that are needed only during an inference
    cache: int = 0
    lasting: int = 0  # state and resident weights
    overhead: int = 0  # the runtime's reserve, and the tensors that it places
    flash: int = 0
    cycles: float = 0

    def beside(self, other: "Claim") -> "Claim":
        return Claim(
            max(self.passing, other.passing),
            max(self.cache, other.cache),
            self.lasting + other.lasting,
            self.overhead + other.overhead,
            self.flash + other.flash,
            self.cycles + other.cycles,
        )

    @property
    def arena(self) -> int:
        return whole_lines(self.passing + self.lasting + self.overhead)

    def sram(self, target: Target) -> int:
        sizes = (
            (target.arena_port, self.arena),
            (target.cache_port, self.cache),
            (target.const_port, self.flash),
        )
        return sum(size for port, size in sizes if target.is_sram(port))

    def memory(self, target: Target) -> int:
        """What `--goal sram` makes least."""
        return self.arena if target.has_dedicated_cache else self.sram(target)

    def shortfall(self, target: Target, limits: Limits) -> int:
        pairs = (self.sram(target), limits.sram), (self.flash, limits.flash)
        return sum(max(size - limit, 0) for size, limit in pairs if limit is not None)


class Combination(NamedTuple):
    claim: Claim
    picks: tuple[int, ...]  # a position in each model's menu


def best_combination(
    menus: Sequence[Sequence[Claim]], target: Target, limits: Limits, goal: Goal
) -> Combination:
    """The best there is. If none is within the limits, it is the nearest miss."""
    counts_flash = limits.flash is not None or target.is_sram(target.const_port)

    def merit(combination: Combination) -> tuple[float, ...]:
        claim = combination.claim
        figures = claim.memory(target), claim.cycles
        return claim.shortfall(target, limits), *(figures if goal == "sram" else figures[::-1]), claim.cache

    found = [Combination(Claim(), ())]
    for menu in menus:
        longer = (
            Combination(each.claim.beside(claim), (*each.picks, position))
            for each in found
            for position, claim in enumerate(menu)
        )
        found = _unbeaten(longer, counts_flash)
    return min(found, key=merit)


def _unbeaten(combinations: Iterable[Combination], counts_flash: bool) -> list[Combination]:
    """Of those that share alike, each that takes less of some memory than every quicker one."""
    kept: dict[tuple[int, int], list[tuple[int, int, Combination]]] = {}
    for each in sorted(combinations, key=lambda each: (each.claim.cycles, each.claim)):
        claim = each.claim
        own, flash = claim.lasting + claim.overhead, claim.flash * counts_flash
        quicker = kept.setdefault((claim.passing, claim.cache), [])
        if not any(other <= own and other_flash <= flash for other, other_flash, _ in quicker):
            quicker.append((own, flash, each))
    return [each for alike in kept.values() for *_, each in alike]
