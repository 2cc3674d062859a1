"""Accelerators and boards as data, and Vela's configuration files resolved to numbers."""

from farm.targets.builtin import ACCELERATORS, BUILTIN_TARGETS
from farm.targets.lookup import builtin_target, named_target
from farm.targets.named import NamedTarget
from farm.targets.sizes import Size, format_size, parse_limits, parse_size
from farm.targets.vela_config import vela_target

__all__ = [
    "ACCELERATORS",
    "BUILTIN_TARGETS",
    "NamedTarget",
    "Size",
    "builtin_target",
    "format_size",
    "named_target",
    "parse_limits",
    "parse_size",
    "vela_target",
]
