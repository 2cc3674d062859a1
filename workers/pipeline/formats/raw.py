"""A compiled file in Vela's raw format, for firmware that calls the Ethos-U driver itself."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from farm.spec.errors import ModelError
from workers.npu.commands import ARENA, CACHE, CONSTANTS, INPUTS, OUTPUTS
from workers.pipeline.formats.tflite.compiled import arena_offsets, is_npu, npu_operators
from workers.pipeline.formats.tflite.graph import Tensor
from workers.pipeline.formats.tflite.read import read_model

_RANK = 6


def raw_format(file: bytes) -> bytes:
    """The arrays that `vela --output-format raw` saves, as a .npz file."""
    model = read_model(file)
    if on_cpu := sorted({operator.label for operator in model.operators() if not is_npu(operator)}):
        raise ModelError(
            f"The raw format cannot hold operators on the CPU ({', '.join(on_cpu)}). Export it as C."
        )
    operators = npu_operators(model)
    offsets = arena_offsets(model)
    if len(operators) != 1 or not offsets.keys() >= {*model.main.inputs, *model.main.outputs}:
        raise ModelError(
            "The raw format holds one command stream that uses every input and output. Export it as C."
        )
    [npu] = operators
    separate_io = npu.driver_payload.separate_io
    cache_size = npu.fast_scratch.nbytes if npu.has_cache else 0
    variables = [tensor for tensor in model.main.used_tensors() if tensor.is_variable]
    arrays: dict[str, Any] = {
        "cmd_data": bytes(npu.payload.data or b""),
        "weight_data": bytes(npu.constants.data or b""),
        "weight_region": CONSTANTS,
        "scratch_shape": [npu.scratch.nbytes],
        "scratch_region": ARENA,
        "scratch_size": npu.scratch.nbytes,
        "scratch_fast_shape": [cache_size],
        "scratch_fast_region": CACHE if npu.has_cache else 0,
        "scratch_fast_size": cache_size,
        **_describe("input", model.main.inputs, INPUTS if separate_io else ARENA, offsets),
        **_describe("output", model.main.outputs, OUTPUTS if separate_io else ARENA, offsets),
        **_describe("variable", variables, ARENA, offsets),
    }
    archive = io.BytesIO()
    np.savez(archive, **arrays)
    return archive.getvalue()


def _describe(
    role: str, tensors: Sequence[Tensor], region: int, offsets: Mapping[Tensor, int]
) -> dict[str, Any]:
    return {
        f"{role}_shape": [(1,) * (_RANK - len(tensor.shape)) + tensor.shape for tensor in tensors],
        f"{role}_elem_size": [np.dtype(tensor.dtype).itemsize for tensor in tensors],
        f"{role}_region": [region] * len(tensors),
        f"{role}_offset": [offsets[tensor] for tensor in tensors],
        f"{role}_quantization": [_quantization(tensor) for tensor in tensors],
    }


def _quantization(tensor: Tensor) -> dict[str, Any]:
    scales, zero_points = (
        (tensor.quantization.scales, tensor.quantization.zero_points) if tensor.quantization else ((), ())
    )
    return {
        "quant_type": "per_channel" if len(scales) > 1 else "per_tensor" if scales else "none",
        "scale": np.array(scales, np.float32),
        "zero_point": np.array(zero_points, np.int32),
    }
