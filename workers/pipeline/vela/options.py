"""The one search of Vela's options, for a build that must fit and for the rivals in a tune."""

from dataclasses import dataclass

from msgspec.structs import replace

from farm.spec.build import Footprint
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.npu.rounding import round_down
from workers.pipeline.formats.tflite.write import ALIGNMENT

STOCK_OPTIONS = (VelaOptions(), VelaOptions(optimise="Size"))
# With these, every tensor has an address of its own and every operation runs whole, and unchained.
LOWERING = VelaOptions(
    tensor_allocator="LinearAlloc",
    disabled_features=("Cascading", "WeightBuffering", "ReuseIFM", "FMStaging", "Grouping"),
)
# Vela overshoots sizes that it could meet, and is sometimes quicker with less, so a range is tried. The steps
# are small near the top, where its schedule changes most. Each one costs a compile.
_SHARES = (1.0, 0.95, 0.85, 0.7, 0.5, 0.3)
_ALLOCATORS = ("HillClimb", "Greedy")
_FEATURES = ("Cascading", "WeightBuffering", "ReuseIFM")
_U85_FEATURES = ("Grouping", "FWD", "Sparsity", "FMStaging")


@dataclass(frozen=True)
class VelaSearch:
    """Variations on the options `base`, whose build has the footprint `first`."""

    target: Target
    base: VelaOptions
    first: Footprint

    @property
    def used(self) -> int:
        """The first build's size in the memory that `arena_cache_size` bounds."""
        return self.first.fast_scratch_bytes if self.target.has_dedicated_cache else self.first.arena_bytes

    def within(self, size: int | None) -> VelaOptions:
        return self.base if size is None else replace(self.base, arena_cache_size=size)

    def smallest(self, size: int | None) -> VelaOptions:
        return replace(self.within(size), optimise="Size")

    def unchained(self, size: int | None) -> list[VelaOptions]:
        """Regor cascades no chain, so where it can chain, its smallest build is often one without."""
        options = [replace(self._without(size, "Grouping"), optimise="Size")]
        return options if "Grouping" in self._features else []

    def smaller(self, size: int | None) -> list[VelaOptions]:
        """That size and some below it. None is the first build's."""
        sizes = (round_down(int((self.used if size is None else size) * each), ALIGNMENT) for each in _SHARES)
        return [*map(self.within, sizes)]

    def wider(self, size: int | None) -> list[VelaOptions]:
        """Smaller sizes, and each of Regor's features turned off. None leaves the size as it is."""
        return [*self.smaller(size), *(self._without(size, feature) for feature in self._features)]

    def last_resorts(self, size: int | None, short_of_flash: bool) -> list[VelaOptions]:
        """The options that give up the most speed for memory."""
        options = self.unchained(size) + [
            replace(self.smallest(size), tensor_allocator=each)
            for each in _ALLOCATORS
            if each != self.base.tensor_allocator
        ]
        if short_of_flash:  # stripes and weight transfers both lengthen the command stream
            options += [self._without(size, "Cascading"), self._without(size, "Cascading", "WeightBuffering")]
        return options

    @property
    def _features(self) -> tuple[str, ...]:
        return _FEATURES + (_U85_FEATURES if has_many_options(self.target) else ())

    def _without(self, size: int | None, *features: str) -> VelaOptions:
        return replace(self.within(size), disabled_features=self.base.disabled_features + features)


def has_many_options(target: Target) -> bool:
    """Whether Regor has chains and weight formats to choose from, and its default is often not its best."""
    return target.family == "u85"


def flags_of(options: VelaOptions) -> str:
    """The options that the search varies, as a user would name them."""
    flags = [f"--optimise {options.optimise}"]
    if options.arena_cache_size is not None:
        flags.append(f"--arena-cache-size {options.arena_cache_size}")
    if options.tensor_allocator != VelaOptions().tensor_allocator:
        flags.append(f"--tensor-allocator {options.tensor_allocator}")
    return " ".join(flags + [f"without {feature}" for feature in options.disabled_features])
