"""DMA transfers from register values."""

from workers.npu.commands import INDEX_SIZE, INTERNAL, Dma, DmaIndex, DmaSide
from workers.npu.decode.state import RegisterState
from workers.npu.errors import StreamError


def read_dma(state: RegisterState, offset: int) -> Dma:
    length = state.get("DMA0_LEN")
    dimensions = max(_dimensions(state, "SRC"), _dimensions(state, "DST"))
    runs = state.get("DMA0_SIZE0") if dimensions > 1 else 1
    planes = state.get("DMA0_SIZE1") if dimensions > 2 else 1
    source, destination = (_side(state, side, length, runs) for side in ("SRC", "DST"))
    index = None
    if source.indexed or destination.indexed:
        plane_stride = runs * INDEX_SIZE + state.get("DMA0_IDX_SKIP1") if dimensions > 2 else 0
        region, address = state.get("DMA0_IDX_REGION"), state.get("DMA0_IDX")
        index = DmaIndex(region, address, plane_stride, state.get("DMA0_IDX_MAX"))
    return Dma(offset, source, destination, length, (planes, runs), index)


def _dimensions(state: RegisterState, side: str) -> int:
    """How many axes one side of a DMA has. U85 has one setting for both sides."""
    name = "DMA0_SRC_REGION" if state.is_u85 else f"DMA0_{side}_REGION"
    dimensions = state.get(name, "dimensions")
    if dimensions > 3:
        raise StreamError(f"{name} holds the reserved dimensions {dimensions}")
    return dimensions


def _side(state: RegisterState, side: str, length: int, runs: int) -> DmaSide:
    fields = state.fields(f"DMA0_{side}_REGION")
    dimensions, indexed = _dimensions(state, side), bool(fields.get("indexed"))
    if state.is_u85:
        run_stride = state.get(f"DMA0_{side}_STRIDE0") if dimensions > 1 or indexed else 0
        plane_stride = state.get(f"DMA0_{side}_STRIDE1") if dimensions > 2 else 0
    else:
        # U65 gives gaps rather than strides. A side with fewer dimensions than the other is contiguous.
        run_stride = length + (state.get("DMA0_SKIP0") if dimensions > 1 else 0)
        plane_stride = runs * length + state.get("DMA0_SKIP1") if dimensions > 2 else runs * run_stride
    region = INTERNAL if fields["internal"] else fields["region"]
    return DmaSide(region, state.get(f"DMA0_{side}"), (plane_stride, run_stride), indexed)
