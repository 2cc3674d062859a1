"""The size of an arena in which several models take turns, which a tune and the C export must agree on."""

from collections.abc import Sequence
from typing import NamedTuple

# The driver flushes and invalidates whole cache lines, so an arena that shares one can lose writes.
CACHE_LINE = 32


class Tenant(NamedTuple):
    arena_bytes: int
    unplanned_bytes: int  # the part of that which the runtime places, and may keep for this model alone
    reserve_bytes: int


def shared_arena_bytes(tenants: Sequence[Tenant]) -> int:
    """The plans lie over each other, and all that the runtime adds for each model is stacked."""
    planned = max(each.arena_bytes - each.unplanned_bytes for each in tenants)
    return whole_lines(planned + sum(each.unplanned_bytes + each.reserve_bytes for each in tenants))


def whole_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE
