"""The operators and tensors that firmware must provide for, and values to test it with."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from farm.spec.errors import ModelError
from farm.spec.export import Exported, IoTensor
from workers.npu.errors import NpuError
from workers.pipeline.fit import runtime_bytes
from workers.pipeline.graph.model import Tensor
from workers.pipeline.graph.read import read_model
from workers.pipeline.verify.device import Device
from workers.pipeline.verify.program import load_program
from workers.pipeline.verify.samples import Array, Sample, TensorSpec, random_sample

_SEEDS = 4


def describe(file: bytes, self_test: bool) -> Exported:
    model = read_model(file)
    inputs, outputs = _self_test(file) if self_test else ([], [])
    handles = [operator.options for operator in model.operators() if operator.kind == "VAR_HANDLE"]
    return Exported(
        tuple(sorted({operator.custom_code or operator.kind for operator in model.operators()})),
        _io(model.main.inputs, inputs),
        _io(model.main.outputs, outputs),
        runtime_bytes(file),
        len({(handle.container or b"", handle.sharedName) for handle in handles}),
    )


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
        if missing := device.cpu.missing:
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
