"""Kernels from register values.

Long streams repeat a few settings at many addresses, so each distinct group of settings is parsed once.
"""

from itertools import repeat
from operator import itemgetter
from typing import Any

from msgspec.structs import astuple

from workers.npu.accelerators import Shape
from workers.npu.commands import FeatureMap, Kernel, Kind, ShramSplit, Span, Storage, WeightFormat, Window
from workers.npu.decode.arithmetic import read_arithmetic
from workers.npu.decode.state import RegisterState
from workers.npu.decode.usage import PADDING, RegisterUsage, find_usage, is_addressed
from workers.npu.errors import NotModelledError, StreamError
from workers.npu.registers import CHAIN_REGISTERS

_OPERANDS = ("IFM", "IFM2", "OFM")
_NOWHERE = (0, 0, 0, 0)
_AXES = ("height", "width", "depth")
_SHRAM = ("IFM_IB_END", "IFM2_IB_START", "AB_START")

_Fields = tuple[Any, ...]  # the trailing fields of a Struct
_Parsed = tuple[_Fields, _Fields | None, _Fields, _Fields]  # of the IFM, IFM2, OFM and kernel


class KernelReader:
    """Reads the kernels that have one kind, one mode and one set of registers in use."""

    def __init__(self, state: RegisterState, kind: Kind) -> None:
        mode = (state.table[kind].fields["value"].meanings or {}).get(state.values[kind])
        if mode is None:
            raise StreamError(f"{kind} has the reserved mode {state.values[kind]}")
        self._state, self._kind, self._mode = state, kind, mode
        self._usage = usage = find_usage(state, kind, mode)
        self._read_settings = itemgetter(*usage.settings)
        self._read_bases = [
            itemgetter(*(f"{name}_BASE{tile}" for tile in range(4)))
            if is_addressed(name, usage.storage.get(name))
            else lambda _: _NOWHERE
            for name in _OPERANDS
        ]
        bases = (
            f"{name}_BASE{tile}"
            for name in _OPERANDS
            if usage.storage.get(name) is Storage.MEMORY
            for tile in range(4)
        )
        self._resent = CHAIN_REGISTERS & {*usage.settings, *bases} if state.is_u85 else ()
        self._parsed: dict[tuple[int, ...], _Parsed] = {}

    def read(self, offset: int) -> Kernel:
        values = self._state.values
        settings = self._read_settings(values)
        parsed = self._parsed.get(settings)
        if parsed is None:
            parsed = self._parsed[settings] = self._parse(settings)
        ifm, ifm2, ofm, rest = parsed
        ifm_bases, ifm2_bases, ofm_bases = self._read_bases
        sent = min(map(self._state.offsets.get, self._resent, repeat(-1))) if self._resent else 0
        rest = (*rest, sent)
        return Kernel(
            offset,
            FeatureMap(ifm_bases(values), *ifm),
            FeatureMap(ifm2_bases(values), *ifm2) if ifm2 else None,
            FeatureMap(ofm_bases(values), *ofm),
            self._spans(self._usage.weight_streams),
            self._spans(self._usage.scale_streams),
            self._state.get("BLOCKDEP"),
            *rest,
        )

    def _spans(self, streams: tuple[str, ...]) -> tuple[Span, ...]:
        if not streams:
            return ()
        get = self._state.get
        region = get(f"{streams[0]}_REGION")
        first, *others = (Span(region, get(f"{name}_BASE"), get(f"{name}_LENGTH")) for name in streams)
        return (first, *(span for span in others if span.length))

    def _parse(self, settings: tuple[int, ...]) -> _Parsed:
        # A state of its own, so that reading a register that is not in use fails at once.
        state = RegisterState(self._state.accelerator, dict(zip(self._usage.settings, settings, strict=True)))
        kind, mode = self._kind, self._mode
        shape, window = _shape(state, "OFM"), _window(state)
        arithmetic = read_arithmetic(state, kind, mode)
        shapes = _input_shapes(state, kind, mode, shape, window)
        shapes["OFM"] = Shape(*(shape[axis] for axis in arithmetic.transpose))
        ifm, ofm = (_feature_map(state, name, self._usage, shapes[name]) for name in ("IFM", "OFM"))
        ifm2 = (
            _feature_map(state, "IFM2", self._usage, shapes["IFM2"])
            if "IFM2" in self._usage.storage
            else None
        )
        blocks = _shape(state, "OFM_BLK"), _micro_block(state)
        rest = kind, mode, shape, window, *blocks, _weight_format(state), arithmetic, _shram(state)
        return ifm, ifm2, ofm, rest


def _shape(state: RegisterState, prefix: str) -> Shape:
    return Shape(state.get(f"{prefix}_HEIGHT"), state.get(f"{prefix}_WIDTH"), state.get(f"{prefix}_DEPTH"))


def _window(state: RegisterState) -> Window:
    upscale = state.meaning("IFM_UPSCALE")
    if "KERNEL_STRIDE" not in state.values:
        return Window(upscale=upscale)
    stride = state.fields("KERNEL_STRIDE")
    if stride["small_sub_kernels"]:
        raise NotModelledError("sub-kernels of 4x4")
    top, left, bottom, right = map(state.get, PADDING)
    return Window(
        *(state.get("KERNEL_HEIGHT"), state.get("KERNEL_WIDTH")),
        *(stride["stride_y"], stride["stride_x"], stride["dilation_y"], stride["dilation_x"]),
        *(top, left, bottom, right),
        upscale=upscale,
    )


def _input_shapes(
    state: RegisterState, kind: Kind, mode: str, shape: Shape, window: Window
) -> dict[str, Shape]:
    if kind is Kind.RESIZE:
        return {"IFM": Shape(state.get("KERNEL_HEIGHT"), state.get("KERNEL_WIDTH"), shape.depth)}
    depth = state.get("IFM_DEPTH") if kind is Kind.CONV or mode == "REDUCE_SUM" else shape.depth
    ifm = Shape(*window.input_size(shape.height, shape.width), depth)
    if min(ifm) < 1:
        raise StreamError("a kernel's padding leaves it no input")
    ifm2 = Shape(1, shape.depth, depth) if mode == "IFM2_WEIGHTS" else shape
    return {"IFM": _broadcast(state, "IFM", ifm), "IFM2": _broadcast(state, "IFM2", ifm2)}


def _broadcast(state: RegisterState, name: str, shape: Shape) -> Shape:
    if f"{name}_BROADCAST" not in state.values:
        return shape
    repeats = state.fields(f"{name}_BROADCAST")
    return Shape(
        *(1 if repeats[axis] or repeats["scalar"] else size for axis, size in zip(_AXES, shape, strict=True))
    )


def _feature_map(state: RegisterState, name: str, usage: RegisterUsage, shape: Shape) -> _Fields:
    storage, signed = usage.storage[name], bool(state.get(f"{name}_PRECISION", "signed"))
    repeats = state.fields(f"{name}_BROADCAST") if f"{name}_BROADCAST" in state.values else {}

    def layout(part: str) -> int:
        return state.get(f"{name}_{part}") if f"{name}_{part}" in state.values else 0

    scalar = 0
    if storage is Storage.SCALAR:
        scalar = state.get("OP_SCALAR") if state.is_u85 else state.quantized("IFM2_SCALAR", signed)
    feature_map = FeatureMap(
        bases=_NOWHERE,
        shape=shape,
        storage=storage,
        region=layout("REGION"),
        height0=layout("HEIGHT0"),
        height1=layout("HEIGHT1"),
        width0=layout("WIDTH0"),
        stride_y=layout("STRIDE_Y"),
        stride_x=layout("STRIDE_X"),
        stride_c=layout("STRIDE_C"),
        element_size=state.meaning(f"{name}_PRECISION", "size"),
        signed=signed,
        bricked=state.meaning(f"{name}_PRECISION", "bricked"),
        zero_point=state.quantized(f"{name}_ZERO_POINT", signed),
        scalar=scalar,
        broadcast=tuple(bool(repeats.get(axis)) for axis in _AXES),
    )
    return astuple(feature_map)[1:]


def _micro_block(state: RegisterState) -> Shape:
    accelerator = state.accelerator
    if not state.is_u85:
        return accelerator.micro_block
    height, width = state.meaning("ACC_FORMAT", "micro_block")
    return Shape(height, width, max(1, accelerator.macs // (8 * height * width)))


def _weight_format(state: RegisterState) -> WeightFormat:
    part_kernel = "KERNEL_STRIDE" in state.values and bool(state.get("KERNEL_STRIDE", "part_kernel"))
    if "WEIGHT_FORMAT" not in state.values:
        return WeightFormat(part_kernel)
    fields = state.fields("WEIGHT_FORMAT")
    return WeightFormat(part_kernel, bool(fields["fast"]), bool(fields["sparse"]))


def _shram(state: RegisterState) -> ShramSplit | None:
    if state.is_u85:
        return None
    return ShramSplit(*(state.get(name) if name in state.values else 0 for name in _SHRAM))
