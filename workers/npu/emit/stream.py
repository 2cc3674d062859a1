"""Register values from kernels and DMAs, and the words that set them."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

import numpy as np

from workers.npu.accelerators import TABLE_SLOT_SIZE, Accelerator, Shape
from workers.npu.commands import INTERNAL, Dma, DmaSide, FeatureMap, Kernel, Kind, Span, Storage
from workers.npu.emit.waits import waits_before_each
from workers.npu.registers import U55_FIRST_TABLE, U55_REGISTERS
from workers.npu.shram import shram_layout
from workers.npu.workload import Block, Workload, workload_of

_STOP_MASK = 0xFFFF
_INTERNAL_TARGET = 3  # in the region field of a DMA to SHRAM: a mask of both cores
_Settings = Iterator[tuple[str, int]]


def emit(commands: Sequence[Kernel | Dma], accelerator: Accelerator) -> bytes:
    """A kernel's geometry, addresses and BLOCKDEP come from its fields, its arithmetic from its registers.

    The SHRAM layout and the waits are worked out here. A register is sent only when it changes.
    """
    words: list[int] = []
    sent: dict[str, int] = {}
    shram = _Shram(accelerator)
    if accelerator.family == "u65":
        words += U55_REGISTERS["PARALLEL_MODE"].words(accelerator.cores - 1)
    for command, waits in zip(commands, waits_before_each(commands, accelerator), strict=True):
        if isinstance(command, Kernel):
            values = _kernel_values(command, shram.boundaries(command), accelerator)
        else:
            values = _dma_values(command)
        for name, value in values.items():
            if sent.get(name) != value:
                sent[name] = value
                words += U55_REGISTERS[name].words(value)
        for wait in waits:
            words += U55_REGISTERS["OP_DMA_WAIT" if wait.for_dma else "OP_KERNEL_WAIT"].words(
                wait.outstanding
            )
        if isinstance(command, Kernel):
            words += U55_REGISTERS[command.kind].words(command.parameter)
        else:
            words += U55_REGISTERS["OP_DMA_START"].words()
    words += U55_REGISTERS["OP_STOP"].words(_STOP_MASK)
    return np.array(words, "<u4").tobytes()


@lru_cache(maxsize=4096)
def _packed(name: str, number: int) -> int:
    return U55_REGISTERS[name].pack(value=number)


def _kernel_values(kernel: Kernel, shram: tuple[int, ...], accelerator: Accelerator) -> dict[str, int]:
    values = kernel.registers
    values.update(
        (name, _packed(name, number)) for name, number in _kernel_settings(kernel, shram, accelerator)
    )
    for name, feature_map in (("IFM", kernel.ifm), ("IFM2", kernel.ifm2), ("OFM", kernel.ofm)):
        if feature_map and feature_map.storage is Storage.MEMORY:
            values.update((each, _packed(each, number)) for each, number in _map_settings(name, feature_map))
            precision = f"{name}_PRECISION"
            values[precision] = _replaced(precision, values[precision], "bricked", feature_map.bricked)
    for name, spans in (("WEIGHT1_BASE", kernel.weights), ("SCALE1_BASE", kernel.scales)):
        if len(spans) < 2:  # like Vela, send no address for an empty stream
            values.pop(name, None)
    if kernel.table:
        slot = (kernel.table.address - accelerator.table_address) // TABLE_SLOT_SIZE
        values["ACTIVATION"] = _replaced(
            "ACTIVATION", values["ACTIVATION"], "function", U55_FIRST_TABLE + slot
        )
    return values


@cache
def _replaced(name: str, value: int, field: str, number: int) -> int:
    return U55_REGISTERS[name].replace(value, **{field: int(number)})


def _kernel_settings(kernel: Kernel, shram: tuple[int, ...], accelerator: Accelerator) -> _Settings:
    for axis, size, block_size in zip(("HEIGHT", "WIDTH", "DEPTH"), kernel.shape, kernel.block, strict=True):
        yield f"OFM_{axis}", size
        yield f"OFM_BLK_{axis}", block_size
    yield "IFM_DEPTH", kernel.ifm.shape.depth
    if kernel.kind is not Kind.ELEMENTWISE:
        yield "IFM_PAD_TOP", kernel.window.pad_top
        yield "IFM_PAD_BOTTOM", kernel.window.pad_bottom
    yield from _stream_settings("WEIGHT", kernel.weights, accelerator.cores)
    yield from _stream_settings("SCALE", kernel.scales, accelerator.cores)
    input_end, second_start, accumulators = shram
    yield "IFM_IB_END", input_end
    yield "AB_START", accumulators
    if kernel.ifm2:
        yield "IFM2_IB_START", second_start
    yield "BLOCKDEP", kernel.blockdep


class _Shram:
    """A layer's last stripe may have one row, which needs fewer accumulators. Like Vela, keep the others'."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._of_taller: dict[object, tuple[int, ...]] = {}

    def boundaries(self, kernel: Kernel) -> tuple[int, ...]:
        work = workload_of(kernel, self._accelerator)
        own = _boundaries(work, kernel.block, self._accelerator)
        layer = kernel.weights, kernel.block, work._replace(height=0)
        if work.height > 1:
            self._of_taller[layer] = own
        return self._of_taller.get(layer, own)


@lru_cache(maxsize=4096)
def _boundaries(work: Workload, block: Shape, accelerator: Accelerator) -> tuple[int, ...]:
    *boundaries, fits = shram_layout(work, Block(*block), accelerator)
    if not fits:
        raise ValueError(f"a block of {block} does not fit in SHRAM")
    return tuple(map(int, boundaries))


def _map_settings(name: str, feature_map: FeatureMap) -> _Settings:
    yield f"{name}_REGION", feature_map.region
    for tile, base in enumerate(feature_map.bases):
        yield f"{name}_BASE{tile}", base
    yield f"{name}_HEIGHT0", feature_map.height0
    yield f"{name}_HEIGHT1", feature_map.height1
    yield f"{name}_WIDTH0", feature_map.width0
    yield f"{name}_STRIDE_Y", feature_map.stride_y
    yield f"{name}_STRIDE_X", feature_map.stride_x
    yield f"{name}_STRIDE_C", feature_map.stride_c


def _stream_settings(name: str, spans: tuple[Span, ...], cores: int) -> _Settings:
    if not spans:
        return
    yield f"{name}_REGION", spans[0].region
    for core, prefix in enumerate((name, f"{name}1")[:cores]):
        if core < len(spans):
            yield f"{prefix}_BASE", spans[core].address
        yield f"{prefix}_LENGTH", spans[core].length if core < len(spans) else 0


def _dma_values(dma: Dma) -> dict[str, int]:
    if dma.counts != (1, 1):
        raise ValueError("only one-dimensional DMAs are emitted")

    def region(name: str, side: DmaSide) -> int:
        internal = side.region == INTERNAL
        return U55_REGISTERS[name].pack(
            region=_INTERNAL_TARGET if internal else side.region, internal=internal
        )

    return {
        "DMA0_SRC_REGION": region("DMA0_SRC_REGION", dma.source),
        "DMA0_SRC": dma.source.address,
        "DMA0_DST_REGION": region("DMA0_DST_REGION", dma.destination),
        "DMA0_DST": dma.destination.address,
        "DMA0_LEN": dma.length,
    }
