"""All that the compiler's middle needs to know of an accelerator's family, behind one interface."""

from functools import cache

from workers.npu.accelerators import Accelerator
from workers.npu.families.interface import Family
from workers.npu.families.u55 import U55Family
from workers.npu.families.u85 import U85Family

__all__ = ["Family", "family_of"]

_FAMILIES: dict[str, type[Family]] = {"u55": U55Family, "u65": U55Family, "u85": U85Family}


@cache
def family_of(accelerator: Accelerator) -> Family:
    return _FAMILIES[accelerator.family](accelerator)
