"""Every opcode and bit field of the command stream. The decoder and the emitter both read this table.

Names are Arm's, without NPU_SET_ and without _M1: a size is given as it is, and its field subtracts the one.
Zero points, clamp limits and IFM2_SCALAR are 16 raw bits, which `QUANTIZED` reads by their tensor's type.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from workers.npu.accelerators import FamilyName
from workers.npu.commands import AccumulatorSource, Rounding, Storage, Upscale
from workers.npu.fields import DATA_BITS, LONG, Field, Register

_PARAMETER = DATA_BITS  # where a long command's parameter starts in its value
QUANTIZED = {False: Field(0, 16), True: Field(0, 16, signed=True)}  # by whether the type is signed
NARROW_SCALE = Field(0, 16)  # of OPA_SCALE, where both operands of a U55 sum are multiplied
U55_OPERAND_SHIFTS = {1: 20, 2: 15, 4: 15}  # of ADD and SUB, by input size; no register holds it


class U85Function(NamedTuple):
    """What U85's ACTIVATION selects. All of its functions come from a table."""

    name: str
    index_size: int
    output_size: int
    signed: bool = True


def _choice(shift: int, width: int, meanings: Mapping[int, Any] | Sequence[Any]) -> Field:
    return Field(
        shift, width, meanings=meanings if isinstance(meanings, Mapping) else dict(enumerate(meanings))
    )


def _operation(code: int, width: int, modes: Mapping[int, str] | Sequence[str]) -> Register:
    """One that starts a kernel. Its parameter selects a mode."""
    return Register(code, {"value": _choice(0, width, modes)})


def _number(code: int, width: int = 16, signed: bool = False) -> Register:
    return Register(code, {"value": Field(0, width, signed)})


def _size(code: int, width: int = 16) -> Register:
    return Register(code, {"value": Field(0, width, minimum=1)})


def _address(opcode: int) -> Register:
    return _number(LONG | opcode, 40)


def _stride(opcode: int) -> Register:
    return _number(LONG | opcode, 40, signed=True)


def _length(opcode: int, width: int = 32) -> Register:
    return _number(LONG | opcode, width)


def _fields(code: int, *groups: dict[str, Field], **fields: Field) -> Register:
    return Register(code, {name: field for group in (*groups, fields) for name, field in group.items()})


def _feature_map(name: str, short: int, long: int, zero_point: int) -> dict[str, Register]:
    return {
        f"{name}_REGION": _number(short + 0xF, 3),
        **{f"{name}_BASE{tile}": _address(long + tile) for tile in range(4)},
        f"{name}_HEIGHT0": _size(short + 0xB),
        f"{name}_HEIGHT1": _size(short + 0xC),
        f"{name}_WIDTH0": _size(short + 0xA),
        f"{name}_STRIDE_X": _stride(long + 4),
        f"{name}_STRIDE_Y": _stride(long + 5),
        f"{name}_STRIDE_C": _stride(long + 6),
        f"{name}_ZERO_POINT": _number(zero_point),
    }


_POOLING = ("MAX", "AVERAGE", "REDUCE_SUM")
_ELEMENTWISE = ("MUL", "ADD", "SUB", "MIN", "MAX", "LRELU", "ABS", "CLZ", "SHR", "SHL")
UNARY_MODES = frozenset({"LRELU", "ABS", "CLZ", "NOT"})
_SIZES = (1, 2, 4, 8)
_INPUT_TYPE = {"signed": Field(0, 1), "size": _choice(2, 2, _SIZES), "bricked": _choice(6, 2, (False, True))}
_OUTPUT_TYPE = _INPUT_TYPE | {"size": _choice(1, 2, _SIZES), "global_scale": Field(8, 1)}
_DMA_REGION = {"region": Field(0, 3), "internal": Field(8, 1)}
_DMA_DIMENSIONS = Field(9, 2, minimum=1)
_SHIFT = Field(_PARAMETER, 6)

_COMMON = {
    "OP_STOP": _number(0x00),
    "OP_IRQ": _number(0x01),
    "OP_DEPTHWISE": _operation(0x03, 0, [""]),
    "OP_DMA_START": _number(0x10, 0),
    "OP_DMA_WAIT": _number(0x11, 2),
    "OP_KERNEL_WAIT": _number(0x12, 2),
    "OP_PMU_MASK": _number(0x13, 1),
    **_feature_map("IFM", 0x100, 0x00, zero_point=0x109),
    **_feature_map("OFM", 0x110, 0x10, zero_point=0x118),
    **_feature_map("IFM2", 0x180, 0x80, zero_point=0x189),
    "IFM_PAD_TOP": _number(0x100, 7),
    "IFM_PAD_LEFT": _number(0x101, 7),
    "IFM_PAD_RIGHT": _number(0x102, 8),
    "IFM_PAD_BOTTOM": _number(0x103, 8),
    "IFM_DEPTH": _size(0x104),
    "IFM_UPSCALE": _fields(0x107, value=_choice(0, 2, list(Upscale))),
    "OFM_WIDTH": _size(0x111),
    "OFM_HEIGHT": _size(0x112),
    "OFM_DEPTH": _size(0x113),
    "KERNEL_WIDTH": _size(0x120),
    "KERNEL_HEIGHT": _size(0x121),
    "KERNEL_STRIDE": _fields(
        0x122,
        stride_x=Field(0, 1, minimum=1, high_bit=6),
        stride_y=Field(1, 1, minimum=1, high_bit=9),
        part_kernel=Field(2, 1),
        dilation_x=Field(3, 1, minimum=1),
        dilation_y=Field(4, 1, minimum=1),
        small_sub_kernels=Field(5, 1),
    ),
    "ACTIVATION_MIN": _number(0x126),
    "ACTIVATION_MAX": _number(0x127),
    "WEIGHT_REGION": _number(0x128, 3),
    "WEIGHT_BASE": _address(0x20),
    "WEIGHT_LENGTH": _length(0x21),
    "WEIGHT1_BASE": _address(0x90),
    "WEIGHT1_LENGTH": _length(0x91),
    "SCALE_REGION": _number(0x129, 3),
    "SCALE_BASE": _address(0x22),
    "SCALE_LENGTH": _length(0x23, 20),
    "DMA0_SRC": _address(0x30),
    "DMA0_DST": _address(0x31),
    "DMA0_LEN": _length(0x32, 40),
    "DMA0_SIZE0": _number(0x132),
    "DMA0_SIZE1": _number(0x133),
}

_U55_ROUNDING = _choice(14, 2, (Rounding.DOUBLE, Rounding.TRUNCATE, Rounding.NATURAL))
_U55_FUNCTIONS = {0: ("", 0), 3: ("TANH", 0), 4: ("SIGMOID", 0)} | {16 + n: ("TABLE", n) for n in range(8)}
_U55_FORCED_TYPES = {0: None, 2: (1, False), 3: (1, True), 5: (2, True)}  # bytes, signed

U55_REGISTERS = _COMMON | {
    "OP_CONV": _operation(0x02, 0, [""]),
    "OP_POOL": _operation(0x05, 3, _POOLING),
    "OP_ELEMENTWISE": _operation(0x06, 6, _ELEMENTWISE),
    "IFM_PRECISION": _fields(
        0x105, _INPUT_TYPE, scaled_operand=_choice(8, 2, (None, "A", "B")), rounding=_U55_ROUNDING
    ),
    "IFM2_PRECISION": _fields(0x185, _INPUT_TYPE),
    "OFM_PRECISION": _fields(0x114, _OUTPUT_TYPE, rounding=_U55_ROUNDING),
    "IFM2_BROADCAST": _fields(
        0x180, height=Field(0, 1), width=Field(1, 1), depth=Field(2, 1), swap=Field(6, 1), scalar=Field(7, 1)
    ),
    "IFM2_SCALAR": _number(0x181),
    "OFM_BLK_WIDTH": _size(0x115, 6),
    "OFM_BLK_HEIGHT": _size(0x116, 5),
    "OFM_BLK_DEPTH": _size(0x117, 7),
    "IFM_IB_END": _number(0x10D, 6),
    "IFM2_IB_START": _number(0x18D, 6),
    "AB_START": _number(0x12D, 6),
    "ACC_FORMAT": _fields(0x124, bits=_choice(0, 2, (32, 40, 16))),
    "ACTIVATION": _fields(
        0x125, function=_choice(0, 5, _U55_FUNCTIONS), forced_type=_choice(12, 3, _U55_FORCED_TYPES)
    ),
    "BLOCKDEP": _number(0x12F, 2),
    "OFM_SCALE": _fields(LONG | 0x24, multiplier=Field(0, 32), shift=_SHIFT),
    "OPA_SCALE": _fields(LONG | 0x25, multiplier=Field(0, 32), shift=_SHIFT),
    "OPB_SCALE": _number(LONG | 0x26),
    "DMA0_SRC_REGION": _fields(0x130, _DMA_REGION, dimensions=_DMA_DIMENSIONS),
    "DMA0_DST_REGION": _fields(0x131, _DMA_REGION, dimensions=_DMA_DIMENSIONS),
    # Only U65 uses the rest, and WEIGHT1.
    "PARALLEL_MODE": _number(0x123, 1),
    "SCALE1_BASE": _address(0x92),
    "SCALE1_LENGTH": _length(0x93, 20),
    "DMA0_SKIP0": _stride(0x33),
    "DMA0_SKIP1": _stride(0x34),
}

_STORAGE = _choice(14, 2, (Storage.MEMORY, None, Storage.CHAINED, Storage.SCALAR))  # None: three tiles by one
_TRANSPOSES = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}
_MICRO_BLOCKS = ((1, 1), (1, 2), (1, 4), (2, 2), (2, 4), (4, 4))  # rows and columns
_U85_FUNCTIONS = {
    0: None,
    1: U85Function("TABLE", 1, 1, signed=False),
    4: U85Function("TABLE", 1, 1),
    5: U85Function("TABLE", 1, 2),
    7: U85Function("TABLE", 1, 4),
    8: U85Function("TABLE", 2, 2),
    9: U85Function("TABLE", 2, 4),
    10: U85Function("TANH", 2, 2),
    11: U85Function("SIGMOID", 2, 2),
}
_U85_ELEMENTWISE = (
    dict(enumerate((*_ELEMENTWISE, "LSR", "DIV")))
    | dict(enumerate(("CMP_EQ", "CMP_NE", "CMP_GE", "CMP_GT"), 16))
    | dict(enumerate(("AND", "OR", "XOR", "NOT"), 33))
    | {42: "AND_NOT"}
)
_INPUT_ROUNDING = _choice(_PARAMETER + 13, 1, (Rounding.DOUBLE, Rounding.NATURAL))
_BROADCAST = {"height": Field(0, 1), "width": Field(1, 1), "depth": Field(2, 1), "scalar": Field(3, 1)}
_SCALE = {"multiplier": Field(0, 31), "shift": _SHIFT, "double_round": Field(_PARAMETER + 6, 5)}
_RESIZE_STEP = {
    "whole": Field(_PARAMETER, 4),
    "block_whole": Field(_PARAMETER + 4, 11),
    "remainder": Field(0, 11),
    "block_remainder": Field(16, 11),
}

U85_REGISTERS = _COMMON | {
    "OP_CONV": _operation(0x02, 1, ("", "IFM2_WEIGHTS")),
    "OP_POOL": _operation(0x05, 3, (*_POOLING, "SUM", "NONE", "MIN", "ARGMAX_X", "ARGMAX_Y")),
    "OP_ELEMENTWISE": _operation(0x06, 6, _U85_ELEMENTWISE),
    "OP_RESIZE": _operation(0x07, 2, ("BILINEAR", "REPLICATE", "NEAREST")),
    "OP_BRANCH": _fields(LONG | 0x100, target=Field(0, 32), conditional=Field(_PARAMETER, 1)),
    "IFM_PRECISION": _fields(0x105, _INPUT_TYPE, storage=_STORAGE),
    "IFM2_PRECISION": _fields(0x185, _INPUT_TYPE, storage=_STORAGE),
    "OFM_PRECISION": _fields(
        0x114,
        _OUTPUT_TYPE,
        reverse=_choice(9, 2, (None, 0, 1, 2)),
        transpose=_choice(11, 3, _TRANSPOSES),
        storage=_STORAGE,
    ),
    "IFM_BROADCAST": _fields(0x108, _BROADCAST),
    "IFM2_BROADCAST": _fields(0x180, _BROADCAST),
    "OP_SCALAR": _number(LONG | 0x27, 32, signed=True),
    "OFM_BLK_WIDTH": _size(0x115, 7),
    "OFM_BLK_HEIGHT": _size(0x116, 7),
    "OFM_BLK_DEPTH": _size(0x117, 10),
    "ACC_FORMAT": _fields(
        0x124,
        bits=_choice(0, 2, (32, 48)),
        source=_choice(4, 2, list(AccumulatorSource)),
        no_output=Field(6, 1),
        micro_block=_choice(8, 3, _MICRO_BLOCKS),
    ),
    "ACTIVATION": _fields(
        0x125, function=_choice(0, 5, _U85_FUNCTIONS), table=Field(5, 3), no_clip=Field(12, 1)
    ),
    "BLOCKDEP": _number(0x12F, 3),
    "OFM_SCALE": _fields(LONG | 0x24, _SCALE, rounding=_choice(_PARAMETER + 13, 3, list(Rounding))),
    "IFM_SCALE": _fields(LONG | 0x25, _SCALE, rounding=_INPUT_ROUNDING),
    "IFM2_SCALE": _fields(LONG | 0x26, _SCALE, rounding=_INPUT_ROUNDING),
    "WEIGHT_FORMAT": _fields(0x12E, fast=Field(0, 1), sparse=Field(4, 1)),
    "WEIGHT2_BASE": _address(0x92),
    "WEIGHT2_LENGTH": _length(0x93),
    "WEIGHT3_BASE": _address(0x94),
    "WEIGHT3_LENGTH": _length(0x95),
    "RESIZE_X_SCALE_N": _size(0x12A, 11),
    "RESIZE_Y_SCALE_N": _size(0x12B, 11),
    "RESIZE_X_OFFSET": _number(0x12C, 12, signed=True),
    "RESIZE_Y_OFFSET": _number(0x12D, 12, signed=True),
    "RESIZE_X_STEP": _fields(LONG | 0x96, _RESIZE_STEP),
    "RESIZE_Y_STEP": _fields(LONG | 0x97, _RESIZE_STEP),
    "DMA0_SRC_REGION": _fields(0x130, _DMA_REGION, dimensions=_DMA_DIMENSIONS, indexed=Field(11, 1)),
    "DMA0_DST_REGION": _fields(0x131, _DMA_REGION, indexed=Field(11, 1)),
    "DMA0_SRC_STRIDE0": _stride(0x33),
    "DMA0_SRC_STRIDE1": _stride(0x34),
    "DMA0_DST_STRIDE0": _stride(0x35),
    "DMA0_DST_STRIDE1": _stride(0x36),
    "DMA0_IDX_REGION": _number(0x134, 3),
    "DMA0_IDX": _address(0x37),
    "DMA0_IDX_MAX": _length(0x38, 31),
    "DMA0_IDX_SKIP1": _stride(0x39),
}

# U85 must be sent these again around each kernel of a chain, even if their values have not changed.
CHAIN_REGISTERS = frozenset(
    {"OFM_PRECISION", "IFM_PRECISION", "IFM2_PRECISION"}
    | {*_feature_map("IFM", 0, 0, 0), *_feature_map("IFM2", 0, 0, 0)}
)

REGISTERS: dict[FamilyName, dict[str, Register]] = {
    "u55": U55_REGISTERS,
    "u65": U55_REGISTERS,
    "u85": U85_REGISTERS,
}
