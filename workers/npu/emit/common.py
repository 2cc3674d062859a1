"""The register values that all families work out in the same way.

A stream repeats a few settings at many addresses, so each group of settings is encoded once. The results are
shared, and must not be changed.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from workers.npu.accelerators import FamilyName, Shape
from workers.npu.commands import INTERNAL, DmaSide, FeatureMap, Span, Storage, Window
from workers.npu.registers import QUANTIZED, REGISTERS

Values = dict[str, int]  # by register, in the order in which they are sent
CACHED = 4096  # groups of each kind: more than a large network has

_INTERNAL_TARGET = 3  # in the region field of a DMA to internal memory: on U65, a mask of both cores
_BASES = {name: [f"{name}_BASE{tile}" for tile in range(4)] for name in ("IFM", "IFM2", "OFM")}


class ElementType(NamedTuple):
    """What an operand's precision and zero point registers say of it."""

    signed: bool
    size: int
    bricked: bool
    zero_point: int

    @classmethod
    def of(cls, view: FeatureMap) -> "ElementType":
        return cls(view.signed, view.element_size, view.bricked, view.zero_point)


def encoded(family: FamilyName, **numbers: int) -> Values:
    """The values of registers that hold one number each."""
    return {name: REGISTERS[family][name].encode(value=number) for name, number in numbers.items()}


@lru_cache(CACHED)
def shape_values(family: FamilyName, shape: Shape, block: Shape, window: Window) -> Values:
    return encoded(
        family,
        **dict(zip(("OFM_HEIGHT", "OFM_WIDTH", "OFM_DEPTH"), shape, strict=True)),
        **dict(zip(("OFM_BLK_HEIGHT", "OFM_BLK_WIDTH", "OFM_BLK_DEPTH"), block, strict=True)),
        IFM_UPSCALE=window.upscale,
    )


@lru_cache(CACHED)
def window_values(family: FamilyName, window: Window, part_kernel: bool) -> Values:
    stride = REGISTERS[family]["KERNEL_STRIDE"].encode(
        stride_x=window.stride_x,
        stride_y=window.stride_y,
        dilation_x=window.dilation_x,
        dilation_y=window.dilation_y,
        part_kernel=part_kernel,
    )
    size = encoded(family, KERNEL_HEIGHT=window.height, KERNEL_WIDTH=window.width)
    return size | {"KERNEL_STRIDE": stride} | padding_values(family, window)


def padding_values(family: FamilyName, window: Window) -> Values:
    return encoded(
        family,
        IFM_PAD_TOP=window.pad_top,
        IFM_PAD_LEFT=window.pad_left,
        IFM_PAD_BOTTOM=window.pad_bottom,
        IFM_PAD_RIGHT=window.pad_right,
    )


def quantized(number: int) -> int:
    """The 16 bits of a zero point, a limit or a scalar, whose type may be signed or not."""
    return QUANTIZED[number < 0].pack(number)


def layout_values(family: FamilyName, name: str, view: FeatureMap) -> Values:
    tiling = view.region, view.height0, view.height1, view.width0
    return _layout_values(family, name, (*tiling, view.stride_y, view.stride_x, view.stride_c))


@lru_cache(CACHED)
def _layout_values(family: FamilyName, name: str, numbers: tuple[int, ...]) -> Values:
    parts = ("REGION", "HEIGHT0", "HEIGHT1", "WIDTH0", "STRIDE_Y", "STRIDE_X", "STRIDE_C")
    return encoded(family, **{f"{name}_{part}": number for part, number in zip(parts, numbers, strict=True)})


def add_bases(values: Values, name: str, view: FeatureMap) -> None:
    if min(view.bases) < 0:
        raise ValueError(f"the {name} starts before its region")
    values.update(zip(_BASES[name], view.bases, strict=True))


def add_streams(values: Values, name: str, spans: Sequence[Span], count: int) -> None:
    """The addresses and lengths of up to `count` streams of weights or scales. The spare ones are empty."""
    for number in range(count if spans else 0):
        prefix = f"{name}{number or ''}"
        if number < len(spans):
            values[f"{prefix}_BASE"] = spans[number].address
        values[f"{prefix}_LENGTH"] = spans[number].length if number < len(spans) else 0


def broadcast_fields(view: FeatureMap, shape: Shape) -> dict[str, bool]:
    """The axes along which an input repeats to fill an output of this shape, and whether it is a scalar."""
    if view.storage is Storage.SCALAR:
        return {"scalar": True}
    axes = zip(Shape._fields, view.broadcast, view.shape, shape, strict=True)
    return {axis: marked or size < needed for axis, marked, size, needed in axes}


@lru_cache(CACHED)
def type_values(family: FamilyName, name: str, element: ElementType, **fields: Any) -> Values:
    """An operand's precision, with any further fields of that register, and its zero point."""
    register = REGISTERS[family][f"{name}_PRECISION"]
    precision = register.encode(signed=element.signed, size=element.size, bricked=element.bricked, **fields)
    return {f"{name}_PRECISION": precision, f"{name}_ZERO_POINT": quantized(element.zero_point)}


def dma_region(side: DmaSide) -> dict[str, int]:
    """The fields that name the memory on one side of a DMA."""
    internal = side.region == INTERNAL
    return {"region": _INTERNAL_TARGET if internal else side.region, "internal": internal}
