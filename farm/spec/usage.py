"""How much one inference of a compiled file computes, and moves through each port."""

from msgspec import Struct


class PortUsage(Struct):
    """Bytes as the commands address them. What a kernel fetches more than once counts only in `cycles`."""

    feature_map_read_bytes: int = 0
    feature_map_write_bytes: int = 0
    weight_read_bytes: int = 0
    weight_write_bytes: int = 0
    cycles: int = 0


class Usage(Struct, frozen=True):
    ports: tuple[PortUsage, PortUsage]
    compute_cycles: int  # of the MACs and the output stage, if memory never held them up
    weight_bytes: int  # in the source model
    constant_bytes: int


class UsageOptions(Struct, frozen=True):
    file: str  # the blob
