"""New streams and a new allocation, in the container that Vela wrote for the lowering."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from workers.npu.commands import ARENA, CACHE
from workers.npu.payload import pack_payload
from workers.pipeline.formats.tflite.compiled import npu_operators, set_arena_offsets
from workers.pipeline.formats.tflite.graph import Tensor
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.ir.program import Program


def package(
    lowering: bytes,
    program: Program,
    streams: Sequence[bytes],
    constants: bytes,
    addresses: Mapping[int, int],
    region_sizes: Mapping[int, int],
) -> bytes:
    model = read_model(lowering)
    tensors = list(model.tensors())
    offsets = {
        tensors[position]: addresses.get(alias.tensor, 0) + alias.offset
        for position, alias in program.aliases.items()
    }
    for npu, commands in zip(npu_operators(model), streams, strict=True):
        payload = npu.driver_payload
        _fill(npu.payload, pack_payload(replace(payload, commands=commands)))
        _fill(npu.constants, constants)
        if npu.has_cache:
            npu.fast_scratch.shape = (region_sizes.get(CACHE, 0),)
        npu.scratch.shape = (region_sizes[ARENA],)
        offsets[npu.scratch] = offsets[npu.fast_scratch] = 0
    set_arena_offsets(model, offsets)
    return write_model(model)


def _fill(tensor: Tensor, data: bytes) -> None:
    if data or tensor.data is not None:
        tensor.data, tensor.shape = data, (len(data),)
