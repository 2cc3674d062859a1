"""The register values of a U85 kernel or DMA, from its typed fields alone.

Vela also sets a few registers that a kernel should not need. So do we, since no board says otherwise.
"""

from functools import lru_cache

from workers.npu.accelerators import Accelerator, Shape
from workers.npu.commands import (
    INDEX_SIZE,
    Activation,
    Arithmetic,
    Dma,
    FeatureMap,
    Kernel,
    Kind,
    ResizeAxis,
    Scale,
    Storage,
)
from workers.npu.emit.common import (
    CACHED,
    ElementType,
    Values,
    add_bases,
    add_streams,
    broadcast_fields,
    dma_region,
    encoded,
    layout_values,
    padding_values,
    quantized,
    shape_values,
    type_values,
    window_values,
)
from workers.npu.registers import U85_REGISTERS, U85Function


def kernel_values(kernel: Kernel, head: Kernel, accelerator: Accelerator) -> Values:
    """`head` starts the kernel's chain, and sets the block and the accumulators for all of it."""
    ifm, ifm2, arithmetic = kernel.ifm, kernel.ifm2, kernel.arithmetic
    values = shape_values("u85", kernel.shape, head.block, kernel.window) | _arithmetic_values(
        kernel.kind, kernel.mode, ifm2 is not None, arithmetic, ElementType.of(kernel.ofm)
    )
    values["ACC_FORMAT"] = _accumulator_format(head.arithmetic, head.micro_block, head.ofm.storage)
    if kernel.kind is Kind.ELEMENTWISE:
        for name, view in (("IFM_BROADCAST", ifm), ("IFM2_BROADCAST", ifm2)):
            values[name] = U85_REGISTERS[name].pack(**broadcast_fields(view, kernel.shape) if view else {})
    elif arithmetic.resize:
        values |= padding_values("u85", kernel.window)
        values |= encoded(
            "u85", KERNEL_HEIGHT=ifm.shape.height, KERNEL_WIDTH=ifm.shape.width, IFM2_ZERO_POINT=0
        )
        for name, axis, outputs in zip("YX", arithmetic.resize, head.block, strict=False):
            values |= _resize_values(name, axis, outputs)
    else:
        values |= window_values("u85", kernel.window, kernel.weight_format.part_kernel)
    _add_operands(values, kernel)
    _add_weights(values, kernel, accelerator)
    return values


def dma_values(dma: Dma) -> Values:
    planes, runs = dma.counts
    dimensions = 3 if planes > 1 else 2 if runs > 1 else 1
    values, numbers = {}, {"DMA0_LEN": dma.length, "DMA0_SIZE0": runs}
    for name, side, fields in (
        ("DMA0_SRC", dma.source, {"dimensions": dimensions}),
        ("DMA0_DST", dma.destination, {}),
    ):
        register = U85_REGISTERS[f"{name}_REGION"]
        values[f"{name}_REGION"] = register.pack(**dma_region(side), **fields, indexed=side.indexed)
        numbers[name] = side.address
        if dimensions > 1 or side.indexed:
            numbers[f"{name}_STRIDE0"] = side.strides[1]
        if dimensions > 2:
            numbers |= {f"{name}_STRIDE1": side.strides[0], "DMA0_SIZE1": planes}
    if index := dma.index:
        numbers |= {"DMA0_IDX_REGION": index.region, "DMA0_IDX_MAX": index.maximum, "DMA0_IDX": index.address}
        if dimensions > 2:
            numbers["DMA0_IDX_SKIP1"] = index.plane_stride - runs * INDEX_SIZE
    return values | encoded("u85", **numbers)


def _add_operands(values: Values, kernel: Kernel) -> None:
    ifm, ifm2, ofm, arithmetic = kernel.ifm, kernel.ifm2, kernel.ofm, kernel.arithmetic
    # A pool that only loads accumulators reads no IFM, and is given the place of IFM2 for one.
    place = ifm2 if ifm2 and ifm.storage is Storage.NONE else ifm
    _add_input(values, "IFM", ElementType.of(ifm), place)
    if ifm2:
        _add_input(values, "IFM2", ElementType.of(ifm2), ifm2)
    if place.storage is Storage.MEMORY and not (ifm2 and ifm2.storage is Storage.CHAINED):
        values |= encoded("u85", IFM_DEPTH=ifm.shape.depth)
    values |= type_values(
        "u85",
        "OFM",
        ElementType.of(ofm),
        storage=Storage.SCALAR if ofm.storage is Storage.NONE else ofm.storage,  # the two share a number
        global_scale=arithmetic.global_scale,
        reverse=arithmetic.reverse,
        transpose=arithmetic.transpose,
    )
    _add_place(values, "OFM", ofm)


def _add_input(values: Values, name: str, element: ElementType, place: FeatureMap) -> None:
    values |= type_values("u85", name, element, storage=place.storage)
    _add_place(values, name, place)


def _add_place(values: Values, name: str, view: FeatureMap) -> None:
    if view.storage is Storage.SCALAR:
        values |= encoded("u85", OP_SCALAR=view.scalar)
    elif view.storage is Storage.CHAINED:
        values[f"{name}_REGION"] = view.region
    else:
        values |= layout_values("u85", name, view)
        add_bases(values, name, view)


def _add_weights(values: Values, kernel: Kernel, accelerator: Accelerator) -> None:
    if kernel.weights or kernel.mode == "IFM2_WEIGHTS":
        chosen = kernel.weight_format
        values["WEIGHT_FORMAT"] = U85_REGISTERS["WEIGHT_FORMAT"].pack(fast=chosen.fast, sparse=chosen.sparse)
    for name, spans, count in (("WEIGHT", kernel.weights, accelerator.cores), ("SCALE", kernel.scales, 1)):
        if spans:
            values[f"{name}_REGION"] = spans[0].region
            add_streams(values, name, spans, count)


@lru_cache(CACHED)
def _accumulator_format(arithmetic: Arithmetic, micro_block: Shape, output: Storage) -> int:
    return U85_REGISTERS["ACC_FORMAT"].encode(
        bits=arithmetic.accumulator_bits,
        source=arithmetic.accumulator_source,
        no_output=output is Storage.NONE,
        micro_block=micro_block[:2],
    )


@lru_cache(CACHED)
def _arithmetic_values(
    kind: Kind, mode: str, binary: bool, arithmetic: Arithmetic, ofm: ElementType
) -> Values:
    scales = {"OFM_SCALE": arithmetic.ofm_scale}
    if kind is Kind.ELEMENTWISE:
        scales["IFM_SCALE"] = arithmetic.ifm_scale
        if binary or mode == "LRELU":
            scales["IFM2_SCALE"] = arithmetic.ifm2_scale
    values = {name: _scale_value(name, scale) for name, scale in scales.items()}
    return values | _activation_values(arithmetic.activation, ofm)


def _scale_value(name: str, scale: Scale) -> int:
    return U85_REGISTERS[name].encode(
        multiplier=scale.multiplier,
        shift=scale.shift,
        double_round=scale.double_round,
        rounding=scale.rounding,
    )


def _activation_values(activation: Activation, ofm: ElementType) -> Values:
    function, table = None, 0
    if activation.table:
        function = U85Function(activation.function, activation.index_size, ofm.size, ofm.signed)
        table, misaligned = divmod(activation.table.address, activation.table.length)
        if misaligned:
            raise ValueError("a table does not lie at a multiple of its size")
    low, high = activation.limits or _idle_limits(activation.index_size or ofm.size, ofm.signed)
    return {
        "ACTIVATION": U85_REGISTERS["ACTIVATION"].encode(
            function=function, table=table, no_clip=activation.limits is None
        ),
        "ACTIVATION_MIN": quantized(low),
        "ACTIVATION_MAX": quantized(high),
    }


def _idle_limits(size: int, signed: bool) -> tuple[int, int]:
    """What Vela sets where nothing is clamped: the type's range, as far as 16 bits of either sign reach."""
    count = 256**size
    low = -count // 2 if signed else 0
    return max(low, -32768), min(low + count - 1, 65535)


def _resize_values(name: str, axis: ResizeAxis, outputs: int) -> Values:
    """`outputs` is the block's extent along this axis."""
    whole, remainder = divmod(axis.step, axis.unit)
    block_whole, block_remainder = divmod((outputs - 1) * axis.step, axis.unit)
    step = U85_REGISTERS[f"RESIZE_{name}_STEP"].pack(
        whole=whole, remainder=remainder, block_whole=block_whole, block_remainder=block_remainder
    )
    numbers = {f"RESIZE_{name}_SCALE_N": axis.unit, f"RESIZE_{name}_OFFSET": axis.offset}
    return encoded("u85", **numbers) | {f"RESIZE_{name}_STEP": step}
