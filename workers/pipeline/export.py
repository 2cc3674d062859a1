"""The operators and tensors that firmware must provide for, and values to test it with."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from farm.spec.errors import ModelError
from farm.spec.export import Exported, IoTensor
from workers.npu.errors import NpuError
from workers.pipeline.execute.device import Device
from workers.pipeline.execute.program import load_program
from workers.pipeline.execute.samples import Array, Sample, TensorSpec, random_sample
from workers.pipeline.formats.tflite.compiled import arena_offsets, caches, npu_operators
from workers.pipeline.formats.tflite.graph import Model, Tensor
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.reserve import resource_sizes, runtime_bytes

_SEEDS = 4


def refuse_if_not_for_micro(file: bytes) -> None:
    if any(npu.driver_payload.separate_io for npu in npu_operators(read_model(file))):
        raise ModelError(
            "TensorFlow Lite Micro cannot run a build with --separate-io-regions: it would put the inputs, "
            "the outputs and the scratch at one address. Build without that flag, or export the raw format."
        )


def describe(file: bytes, self_test: bool) -> Exported:
    model = read_model(file)
    inputs, outputs = _self_test(file) if self_test else ([], [])
    return Exported(
        tuple(sorted({operator.custom_code or operator.kind for operator in model.operators()})),
        _io(model.main.inputs, inputs),
        _io(model.main.outputs, outputs),
        runtime_bytes(model) + _kept_beside_cache(model),
        len(resource_sizes(model)),
    )


def _kept_beside_cache(model: Model) -> int:
    """The runtime plans the cache over the planned tensors, but not over those that it places itself."""
    offsets = arena_offsets(model)
    unplanned = [tensor for tensor in model.tensors() if not tensor.is_constant and tensor not in offsets]
    return sum(tensor.nbytes for tensor in unplanned) if caches(model) else 0


def _self_test(file: bytes) -> tuple[Sample, list[Array]]:
    """An input, and the outputs of a first inference. Outputs that are all one value prove the least."""
    program = load_program(file)
    specs = [TensorSpec.of(tensor) for tensor in program.model.main.inputs]
    for seed in range(_SEEDS):
        device, sample = Device(program), random_sample(specs, seed)
        try:
            outputs = device.invoke(sample)
        except NpuError as error:
            raise ModelError(f"There is no self-test, because the simulator cannot run it: {error}") from None
        if missing := device.cpu.missing + device.cpu.approximated:
            raise ModelError(f"There is no self-test, because no reference kernel runs {missing[0].label}.")
        if any(np.unique(output).size > 1 or output.size == 1 for output in outputs):
            break
    return sample, outputs


def _io(tensors: Sequence[Tensor], values: Sequence[Array]) -> tuple[IoTensor, ...]:
    described = []
    for tensor, array in zip_longest(tensors, values):
        spec = TensorSpec.of(tensor)
        data = None if array is None else array.tobytes()
        described.append(
            IoTensor(
                tensor.name,
                tensor.shape,
                tensor.dtype,
                spec.dtype.itemsize,
                spec.scale,
                spec.zero_point,
                data,
            )
        )
    return tuple(described)
