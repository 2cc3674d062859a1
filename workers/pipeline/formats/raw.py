"""A compiled file in Vela's raw format, for firmware that calls the Ethos-U driver itself."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from farm.spec.errors import ModelError
from workers.npu.commands import ARENA, CACHE, CONSTANTS, INPUTS, OUTPUTS
from workers.pipeline.graph.model import Tensor
from workers.pipeline.image import Image

_RANK = 6


def raw_format(image: Image) -> bytes:
    """The arrays that `vela --output-format raw` saves, as a .npz file."""
    model, offsets = image.model, image.offsets
    if on_cpu := sorted({operator.label for operator in image.host_steps}):
        raise ModelError(
            f"The raw format cannot hold operators on the CPU ({', '.join(on_cpu)}). Export it as C."
        )
    if len(image.streams) != 1 or not offsets.keys() >= {*model.main.inputs, *model.main.outputs}:
        raise ModelError(
            "The raw format holds one command stream that uses every input and output. Export it as C."
        )
    [stream] = image.streams.values()
    separate_io, cache_size = image.separate_io, stream.cache.nbytes if stream.cache else 0
    variables = [tensor for tensor in model.main.used_tensors() if tensor.is_variable]
    arrays: dict[str, Any] = {
        "cmd_data": bytes(stream.driver_data),
        "weight_data": bytes(stream.constants),
        "weight_region": CONSTANTS,
        "scratch_shape": [stream.scratch.nbytes],
        "scratch_region": ARENA,
        "scratch_size": stream.scratch.nbytes,
        "scratch_fast_shape": [cache_size],
        "scratch_fast_region": CACHE if stream.cache else 0,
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
