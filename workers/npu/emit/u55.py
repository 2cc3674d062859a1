"""The register values of a U55 or U65 kernel or DMA, from its typed fields alone."""

from functools import lru_cache

from workers.npu.accelerators import TABLE_SLOT_SIZE, Accelerator
from workers.npu.commands import (
    Activation,
    Arithmetic,
    Dma,
    Kernel,
    Kind,
    ShramSplit,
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
    quantized,
    shape_values,
    type_values,
    window_values,
)
from workers.npu.registers import U55_REGISTERS


def kernel_values(kernel: Kernel, shram: ShramSplit, accelerator: Accelerator) -> Values:
    ifm, ifm2, ofm, arithmetic = kernel.ifm, kernel.ifm2, kernel.ofm, kernel.arithmetic
    activation, scales, ifm_type, ofm_type = _arithmetic_values(
        kernel.kind,
        kernel.mode,
        arithmetic,
        ElementType.of(ifm),
        ElementType.of(ofm),
        accelerator.table_address,
    )
    values = shape_values("u55", kernel.shape, kernel.block, kernel.window) | activation
    values["IFM_DEPTH"] = U55_REGISTERS["IFM_DEPTH"].pack(value=ifm.shape.depth)
    if kernel.kind is not Kind.ELEMENTWISE:
        values |= window_values("u55", kernel.window, kernel.weight_format.part_kernel)
    elif ifm2:
        repeats = broadcast_fields(ifm2, kernel.shape)
        values["IFM2_BROADCAST"] = U55_REGISTERS["IFM2_BROADCAST"].pack(
            **repeats, swap=arithmetic.swap_operands
        )
    values["IFM_IB_END"], values["AB_START"] = shram.input_end, shram.accumulator_start
    if ifm2 and ifm2.storage is Storage.MEMORY:
        values["IFM2_IB_START"] = shram.second_input_start
    values |= scales
    for name, spans in (("WEIGHT_REGION", kernel.weights), ("SCALE_REGION", kernel.scales)):
        if spans:
            values[name] = spans[0].region
    values |= ifm_type
    values |= layout_values("u55", "IFM", ifm)
    if ifm2:
        values |= type_values("u55", "IFM2", ElementType.of(ifm2))
        scalar = ifm2.storage is Storage.SCALAR
        values |= {"IFM2_SCALAR": quantized(ifm2.scalar)} if scalar else layout_values("u55", "IFM2", ifm2)
    values |= ofm_type
    values |= layout_values("u55", "OFM", ofm)
    for name, view in (("IFM", ifm), ("IFM2", ifm2), ("OFM", ofm)):
        if view and view.storage is Storage.MEMORY:
            add_bases(values, name, view)
    add_streams(values, "WEIGHT", kernel.weights, accelerator.cores)
    add_streams(values, "SCALE", kernel.scales, accelerator.cores)
    values["BLOCKDEP"] = kernel.blockdep
    if ifm2:
        values["IFM2_IB_START"] = shram.second_input_start  # Vela sets it for a scalar too
    return values


def dma_values(dma: Dma) -> Values:
    if dma.counts != (1, 1) or dma.index:
        raise ValueError("only one-dimensional DMAs are emitted for U55 and U65")

    return {
        "DMA0_SRC_REGION": U55_REGISTERS["DMA0_SRC_REGION"].pack(**dma_region(dma.source)),
        "DMA0_SRC": dma.source.address,
        "DMA0_DST_REGION": U55_REGISTERS["DMA0_DST_REGION"].pack(**dma_region(dma.destination)),
        "DMA0_DST": dma.destination.address,
        "DMA0_LEN": dma.length,
    }


@lru_cache(CACHED)
def _arithmetic_values(
    kind: Kind, mode: str, arithmetic: Arithmetic, ifm: ElementType, ofm: ElementType, table_address: int
) -> tuple[Values, Values, Values, Values]:
    """The registers of the activation, of the scales, of the IFM's type and of the OFM's."""
    activation = _activation_values(arithmetic.activation, ofm, table_address)
    activation["ACC_FORMAT"] = U55_REGISTERS["ACC_FORMAT"].encode(bits=arithmetic.accumulator_bits)
    output, scales = arithmetic.ofm_scale, {}
    if kind in (Kind.POOL, Kind.ELEMENTWISE):
        scales["OFM_SCALE"] = U55_REGISTERS["OFM_SCALE"].pack(
            multiplier=output.multiplier, shift=output.shift
        )
    operands, scaled = _operand_scales(arithmetic) if mode in ("ADD", "SUB") else ({}, None)
    return (
        activation,
        scales | operands,
        type_values("u55", "IFM", ifm, scaled_operand=scaled, rounding=arithmetic.ifm_scale.rounding),
        type_values("u55", "OFM", ofm, global_scale=arithmetic.global_scale, rounding=output.rounding),
    )


def _operand_scales(arithmetic: Arithmetic) -> tuple[Values, str | None]:
    """OPA_SCALE and OPB_SCALE of a sum, and the operand that is scaled in full, if one is."""
    a, b = arithmetic.ifm_scale, arithmetic.ifm2_scale
    if arithmetic.swap_operands:
        a, b = b, a
    register = U55_REGISTERS["OPA_SCALE"]
    for operand, scale in (("A", a), ("B", b)):
        if scale.double_round:  # only an operand that is scaled in full has this; the other is shifted
            values = {
                "OPA_SCALE": register.pack(multiplier=scale.multiplier, shift=scale.shift),
                "OPB_SCALE": 0,
            }
            return values, operand
    values = {"OPA_SCALE": register.pack(multiplier=a.multiplier)}
    return values | encoded("u55", OPB_SCALE=b.multiplier), None


def _activation_values(activation: Activation, ofm: ElementType, table_address: int) -> Values:
    slot = (activation.table.address - table_address) // TABLE_SLOT_SIZE if activation.table else 0
    forced = None
    if activation.limits:
        size = activation.index_size or min(ofm.size, 2)
        if size != ofm.size:
            forced = size, size == 2 or activation.limits[1] < 128
    # Where nothing is clamped, Vela sets the limits of 16 bits.
    low, high = activation.limits or ((-32768, 32767) if ofm.signed else (0, 65535))
    return {
        "ACTIVATION": U55_REGISTERS["ACTIVATION"].encode(
            function=(activation.function, slot), forced_type=forced
        ),
        "ACTIVATION_MIN": quantized(low),
        "ACTIVATION_MAX": quantized(high),
    }
