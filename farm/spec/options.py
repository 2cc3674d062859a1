"""What a user can ask of a build."""

from typing import Literal

from msgspec import Struct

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


class Limits(Struct, frozen=True, omit_defaults=True):
    """Hard limits, in bytes."""

    sram: int | None = None
    flash: int | None = None
    reserve: int | None = None  # the runtime's part of `sram`; None estimates it


class BuildOptions(Struct, frozen=True, omit_defaults=True):
    limits: Limits = Limits()
    vela: VelaOptions = VelaOptions()
    int_io: bool = False
    verify: bool = False
    measure: bool = False  # run it on a device of the target


class TuneOptions(Struct, frozen=True, omit_defaults=True):
    limits: Limits = Limits()
    goal: Goal = "cycles"
    scheduler: Literal["any", "vela"] = "any"
    keep_input: bool = False
    int_io: bool = False
    verify: bool = False  # makes the reference check, which always runs, the thorough one
    sram_is_default: bool = False  # `limits.sram` is a board's, so a compiled input's own needs bound it too
    measure: bool = False  # run it on a device of the target
