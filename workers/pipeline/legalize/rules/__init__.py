"""One rule family a file. They are tried in this order."""

from workers.pipeline.legalize.rule import Rule
from workers.pipeline.legalize.rules import (
    arg_max,
    batch,
    broadcast,
    depth_multiplier,
    depth_space,
    empty_parts,
    extreme,
    gather,
    long_stride,
    mean,
    merged_axes,
    mirror_pad,
    negate,
    padding,
    resize,
    scatter,
    space_batch,
    strided_slice,
    summation,
    table,
    transpose,
    transpose_conv,
    unsigned,
    wide_dense,
)

_FOR_GAPS = (
    arg_max,
    broadcast,
    depth_space,
    gather,
    long_stride,
    mean,
    negate,
    resize,
    strided_slice,
    table,
    transpose,
    transpose_conv,
)
_FOR_FAULTS = (
    batch,
    depth_multiplier,
    empty_parts,
    extreme,
    merged_axes,
    mirror_pad,
    padding,
    scatter,
    space_batch,
    summation,
    unsigned,
    wide_dense,
)

# These keep on the NPU what a repair would move to the CPU. No build needs them in order to be right.
REPAIR_RULES: tuple[Rule, ...] = tuple(module.RULE for module in _FOR_FAULTS)
RULES: tuple[Rule, ...] = (*(module.RULE for module in _FOR_GAPS), *REPAIR_RULES)
