"""A compiled file, read and decoded once for all the checks."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import isclose

from farm.spec.build import Check
from farm.spec.errors import ModelError
from workers.npu.commands import Command, Kernel, Kind
from workers.npu.decode import decode
from workers.npu.errors import NotModelledError, NpuError
from workers.npu.payload import Payload
from workers.pipeline.formats.tflite.compiled import NpuOperator, is_npu, npu_operators
from workers.pipeline.formats.tflite.graph import Model, Operator, Tensor
from workers.pipeline.formats.tflite.read import read_model

NOT_MODELLED = "uses what the simulator does not model"


@dataclass(frozen=True)
class Stream:
    label: str
    npu: NpuOperator
    payload: Payload
    commands: list[Command]
    first_kernel: int  # kernels are numbered over all of a file's streams
    completes: list[Tensor]  # its outputs, less those that a later stream may add to


@dataclass(frozen=True)
class Program:
    model: Model
    streams: dict[Operator, Stream]
    kernels: list[Kernel]

    @property
    def separate_io(self) -> bool:
        return any(stream.payload.separate_io for stream in self.streams.values())

    @cached_property
    def handed_on(self) -> set[Tensor]:
        """The tensors that pass from stream to stream, and that no one of them has to write in full."""
        streams = self.streams.values()
        written = {tensor for stream in streams for tensor in stream.npu.outputs if not tensor.is_variable}
        return written.difference(*(stream.completes for stream in streams))


@lru_cache(maxsize=2)
def load_model(file: bytes) -> Model:
    """It is shared, so it must not be edited."""
    return read_model(file)


@lru_cache(maxsize=2)  # a file and its lowering
def load_program(file: bytes) -> Program:
    program = Program(load_model(file), {}, [])
    last_writers = {tensor: operator for operator in program.model.operators() for tensor in operator.outputs}
    exposed = _exposed(program.model)
    for number, npu in enumerate(npu_operators(program.model)):
        payload = npu.driver_payload
        commands = decode(payload.commands, payload.accelerator)
        completes = [each for each in npu.outputs if last_writers[each] is npu.operator and each in exposed]
        program.streams[npu.operator] = Stream(
            f"ethos-u operator {number}", npu, payload, commands, len(program.kernels), completes
        )
        program.kernels.extend(command for command in commands if isinstance(command, Kernel))
    return program


def _exposed(model: Model) -> set[Tensor]:
    """The tensors that must be whole when their last listed writer ends.

    Vela 3 hands a half-filled concatenation to the stream that fills the rest as one of its inputs.
    """
    tensors = {tensor for operator in model.operators() for tensor in operator.outputs}
    tensors -= {tensor for operator in filter(is_npu, model.operators()) for tensor in operator.inputs}
    tensors |= {
        tensor for operator in model.operators() if not is_npu(operator) for tensor in operator.inputs
    }
    tensors |= {tensor for graph in model.subgraphs for tensor in graph.outputs}
    return {tensor for tensor in tensors if not tensor.is_constant}


def is_copy(kernel: Kernel) -> bool:
    ifm, ofm, scale, activation = (
        kernel.ifm,
        kernel.ofm,
        kernel.arithmetic.ofm_scale,
        kernel.arithmetic.activation,
    )
    return (
        kernel.kind is Kind.POOL
        and ifm.shape == kernel.shape
        and (kernel.window.height, kernel.window.width) == (1, 1)
        and (ifm.zero_point, ifm.element_size) == (ofm.zero_point, ofm.element_size)
        and isclose(scale.multiplier, 1 << scale.shift, rel_tol=1e-6)
        and not activation.function
        and (
            activation.limits is None
            or activation.limits[1] - activation.limits[0] + 1 >= 256**ofm.element_size
        )
    )


def check_from_error(error: NpuError | ModelError) -> Check:
    """The result for a file that could not be decoded or run."""
    if isinstance(error, ModelError):
        return Check("fail", str(error))
    place = "A command stream" if error.kernel is None else f"Kernel {error.kernel}"
    if isinstance(error, NotModelledError):
        return Check("skipped", f"{place} {NOT_MODELLED}: {error}.")
    return Check("fail", f"{place} is corrupt: {error}.")
