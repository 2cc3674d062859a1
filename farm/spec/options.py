"""What a user can ask of a build."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from farm.spec.errors import UsageError

Goal = Literal["cycles", "sram"]


class VelaOptions(Struct, frozen=True, omit_defaults=True):
    """Vela's code-shaping flags, with Vela's meanings and defaults."""

    optimise: Literal["Performance", "Size"] = "Performance"
    arena_cache_size: int | None = None  # None takes the target's
    tensor_allocator: Literal["HillClimb", "Greedy", "LinearAlloc"] = "HillClimb"
    cpu_tensor_alignment: int = 16
    cop_format: Literal["COP1", "COP2"] = "COP1"
    separate_io_regions: bool = False
    softmax_int16_neg_exp_range: float = 10.0
    ignore_ops: tuple[str, ...] = ()
    disabled_features: tuple[str, ...] = ()  # Regor's names, such as "Cascading"

    def check(self) -> None:
        """Raise `UsageError` for values that Vela's command line refuses."""
        if self.separate_io_regions and self.cop_format != "COP2":
            raise UsageError("--separate-io-regions needs --cop-format COP2.")
        if not 16 <= self.cpu_tensor_alignment <= 1 << 20 or self.cpu_tensor_alignment.bit_count() != 1:
            raise UsageError("--cpu-tensor-alignment must be a power of two, from 16 to 1048576.")
        if not 0 <= (self.arena_cache_size or 0) <= 1 << 40:
            raise UsageError("--arena-cache-size must be from 0 to 2**40 bytes.")
        if not 0 < self.softmax_int16_neg_exp_range < 65535:
            raise UsageError("--experimental-softmax-int16-neg-exp-range must lie between 0 and 65535.")


def ignored_operators(lists: Iterable[str]) -> tuple[str, ...]:
    """The values of --ignore-ops, each a list with commas, as `VelaOptions.ignore_ops`."""
    return tuple(sorted({name.strip().upper() for names in lists for name in names.split(",")} - {""}))


class Limits(Struct, frozen=True, omit_defaults=True):
    """Hard limits. Sizes are in bytes."""

    sram: int | None = None
    flash: int | None = None
    reserve: int | None = None  # the runtime's part of `sram`; None estimates it
    cycles: int | None = None  # the NPU's, by our estimate; only a tune searches for a build within it
    latency: float | None = None  # the whole model's, in milliseconds
    cpu_clock: int | None = None  # in hertz, which `latency` is reckoned with; None is the NPU's


class BuildOptions(Struct, frozen=True, omit_defaults=True):
    limits: Limits = Limits()
    vela: VelaOptions = VelaOptions()
    int_io: bool = False
    verify: bool = False
    rewrite: bool = True  # False leaves on the CPU what Vela does; repairs are made all the same
    measure: bool = False  # run it on a device of the target
    data: str | None = None  # a DataSet to score it on


class TuneOptions(Struct, frozen=True, omit_defaults=True):
    limits: Limits = Limits()
    goal: Goal = "cycles"
    scheduler: Literal["any", "vela"] = "any"
    keep_input: bool = False
    int_io: bool = False
    verify: bool = False  # makes the reference check, which always runs, the thorough one
    resident_weights: bool = False
    together: tuple[str, ...] = ()  # the blobs of all the models that the limits bound, this one included
    sram_is_default: bool = False  # `limits.sram` is a board's, so a compiled input's own needs bound it too
    measure: bool = False  # run it on a device of the target
    data: str | None = None  # a DataSet to score it on
