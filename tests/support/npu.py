"""Compile a model that runs wholly on the NPU, and run it in the simulator."""

import numpy as np

from farm.spec.options import VelaOptions
from farm.targets import builtin_target
from workers.npu.commands import Kernel
from workers.npu.decode import decode
from workers.npu.payload import unpack_payload
from workers.npu.simulator import simulate
from workers.pipeline.formats.tflite.compiled import arena_offsets, npu_operators
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.vela.regor import run_regor


class NpuProgram:
    """The one `ethos-u` operator of a stock build, with its memories."""

    def __init__(self, model, target, **options):
        """`target` may be the name of a built-in one."""
        target = builtin_target(target) if isinstance(target, str) else target
        file = run_regor(model, target, VelaOptions(**options)).file
        self.model = read_model(file)
        assert [operator.custom_code for operator in self.model.operators()] == ["ethos-u"]
        (self.npu,) = npu_operators(self.model)
        self.payload = unpack_payload(bytes(self.npu.payload.data))
        self.accelerator = self.payload.accelerator
        self.commands = decode(self.payload.commands, self.accelerator)
        self.kernels = [command for command in self.commands if isinstance(command, Kernel)]
        self.offsets = arena_offsets(self.model)
        ends = [offset + tensor.nbytes for tensor, offset in self.offsets.items()]
        arena = np.full(max(ends), 0xA5, np.uint8)
        shared = self.npu.fast_scratch is self.npu.scratch
        cache = arena if shared else np.full(self.npu.fast_scratch.nbytes, 0xA5, np.uint8)
        self.regions = {0: np.frombuffer(self.npu.constants.data or b"", np.uint8), 1: arena, 2: cache}

    def view(self, tensor):
        stored = self.regions[1][self.offsets[tensor] :][: tensor.nbytes]
        return stored.view(tensor.dtype).reshape(tensor.shape)

    def run(self, inputs=(), observer=None):
        for tensor, values in zip(self.model.main.inputs, inputs, strict=False):
            self.view(tensor)[...] = values
        simulate(self.commands, self.accelerator, self.regions, observer)
        return [self.view(tensor).copy() for tensor in self.model.main.outputs]


def random_inputs(model, seed=0):
    random = np.random.default_rng(seed)
    return [
        random.integers(np.iinfo(t.dtype).min, np.iinfo(t.dtype).max, t.shape, t.dtype, endpoint=True)
        for t in read_model(model).main.inputs
    ]
