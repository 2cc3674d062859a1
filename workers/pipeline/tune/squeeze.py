"""The search among Vela's schedules for one within the limits."""

from collections.abc import Iterator

from msgspec.structs import replace

from farm.spec.options import Limits, VelaOptions
from farm.spec.target import Target
from workers.pipeline.legalize.prepare import Prepared, VelaBuild, compile_prepared
from workers.pipeline.tune.limits import no_fit, shortfall, sram_excess
from workers.pipeline.vela.regor import RegorError, cache_limit

_CACHE_SIZE_ATTEMPTS = 4

Candidate = tuple[VelaOptions, VelaBuild]


class Squeeze:
    """Tries Vela's smaller schedules, those that give up least speed first."""

    def __init__(self, prepared: Prepared, target: Target, limits: Limits, reserve: int) -> None:
        self._prepared = prepared
        self._target = target
        self._limits = limits
        self._reserve = reserve

    def search(self, vela: VelaOptions, first: VelaBuild) -> Candidate:
        tried = [(vela, first)]
        for candidates in (self._within_budget(vela, first), self._last_resorts(vela)):
            tried += candidates
            if fitting := [each for each in tried if self._shortfall(each[1]) == 0]:
                return min(fitting, key=lambda each: each[1].cycles)
        nearest = min((result for _, result in tried), key=self._shortfall)
        advice = "" if self._target.family == "u85" else "`farm tune` can usually go lower."
        raise no_fit(nearest.file, nearest.layers, self._target, self._limits, advice)

    def _within_budget(self, vela: VelaOptions, first: VelaBuild) -> Iterator[Candidate]:
        """Regor may exceed the size that it is given, so ask each time for as much less as it went over."""
        if vela.optimise == "Size":
            return
        footprint = first.footprint
        size = footprint.fast_scratch_bytes if self._target.has_dedicated_cache else footprint.arena_bytes
        size = min(size, cache_limit(self._target, vela))
        for _ in range(_CACHE_SIZE_ATTEMPTS):
            excess = sram_excess(footprint, self._reserve, self._limits)
            if excess == 0 or size == 0:
                break
            size = max(size - excess, 0) // 16 * 16
            for candidate in self._compile(replace(vela, arena_cache_size=size)):
                footprint = candidate[1].footprint
                yield candidate
        yield from self._compile(replace(vela, optimise="Size"))

    def _last_resorts(self, vela: VelaOptions) -> Iterator[Candidate]:
        smallest = replace(vela, optimise="Size")
        for allocator in ("HillClimb", "Greedy"):
            if allocator != vela.tensor_allocator:
                yield from self._compile(replace(smallest, tensor_allocator=allocator))
        if self._limits.flash is not None:  # stripes and weight transfers lengthen the command stream
            for features in (("Cascading",), ("Cascading", "WeightBuffering")):
                yield from self._compile(replace(vela, disabled_features=vela.disabled_features + features))

    def _compile(self, vela: VelaOptions) -> Iterator[Candidate]:
        try:
            yield vela, compile_prepared(self._prepared, self._target, vela)
        except RegorError:
            return  # it has no schedule for these options

    def _shortfall(self, result: VelaBuild) -> int:
        return shortfall(result.footprint, self._reserve, self._limits)
