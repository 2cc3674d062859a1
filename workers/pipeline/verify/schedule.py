"""Check that a schedule computes, bit for bit, what Vela's plain lowering of the same model does.

Both files hold the same CPU operators, so those are not run. Each gets seeded values in place of its
results, and what it would have read is compared.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from farm.spec.build import Check
from farm.spec.errors import ModelError
from workers.npu.errors import NotModelledError, NpuError, StreamError
from workers.pipeline.graph.model import Operator, Tensor
from workers.pipeline.verify.arena import ALIASING_OPERATORS
from workers.pipeline.verify.cpu import stand_in
from workers.pipeline.verify.device import Device, Watcher
from workers.pipeline.verify.finder import Finder, Place
from workers.pipeline.verify.program import Program, describe_error, load_program
from workers.pipeline.verify.samples import Array, TensorSpec, extreme_samples, random_sample

INVOCATIONS = 2  # one random input, then one of extremes that meets the state left by the first


class Origin(NamedTuple):
    """Which kernel of the lowering a kernel is a piece of, and where it starts in that kernel's OFM."""

    kernel: int
    row: int
    channel: int


class _Seen(NamedTuple):
    """A tensor as something outside the NPU sees it."""

    role: str
    name: str
    details: Hashable


Boundary = dict[_Seen, list[bytes]]


class _DiffersError(Exception):
    """The message says where."""


def check_schedule(lowering: bytes, file: bytes, origins: Sequence[Origin] | None = None) -> Check:
    """`origins` has one entry for each kernel of `file`. Without it, kernels are told apart by their values."""
    try:
        traces = _traces(lowering)
    except (NpuError, ModelError) as error:
        return Check("skipped", f"Vela's lowering cannot be simulated. {describe_error(error)}")
    try:
        program = load_program(file)
        device, hints = _Rehearsal(program), dict[Hashable, list[Place]]()
        for trace in traces:
            watcher = _ByValue(trace, hints) if origins is None else _ByOrigin(trace, origins, program)
            boundary = device.rehearse(watcher)
            watcher.check_coverage()
            _compare_boundaries(trace.boundary, boundary)
    except _DiffersError as error:
        return Check("fail", f"The schedule differs from Vela's lowering: {error}.")
    except NotModelledError as error:
        return Check("skipped", describe_error(error))
    except (StreamError, ModelError) as error:
        return Check("fail", describe_error(error))
    return Check(
        "pass",
        f"All {len(program.kernels):,} kernels, the outputs and the state equal Vela's lowering, "
        f"over {INVOCATIONS} invocations in the simulator.",
    )


@dataclass
class _Trace(Watcher):
    """One invocation of the lowering."""

    outputs: dict[int, Array] = field(default_factory=dict)  # by kernel
    boundary: Boundary = field(default_factory=dict)

    def kernel(self, number: int, values: Array) -> None:
        self.outputs[number] = values.copy()


@lru_cache(maxsize=1)  # it serves every candidate of a tune
def _traces(lowering: bytes) -> list[_Trace]:
    device = _Rehearsal(load_program(lowering))
    traces = [_Trace() for _ in range(INVOCATIONS)]
    for trace in traces:
        trace.boundary = device.rehearse(trace)
    return traces


class _Rehearsal(Device):
    def rehearse(self, watcher: Watcher) -> Boundary:
        """Run each subgraph once, whether or not control flow would reach it."""
        self._boundary: Boundary = defaultdict(list)
        first = not self.invocations
        for number, graph in enumerate(self.program.model.subgraphs):
            specs = [_spec(tensor) for tensor in graph.inputs]
            self.invoke(random_sample(specs, number) if first else extreme_samples(specs)[0], watcher, number)
            for position, tensor in enumerate(graph.outputs):
                self._record("the output", tensor, (number, position))
        for tensor in self.program.model.tensors():
            if tensor.is_variable:
                self._record("the state", tensor, ())
        return self._boundary

    def run_cpu(self, operator: Operator) -> list[Array]:
        settings = repr(operator.options and vars(operator.options)), operator.custom_options, operator.name
        for position, tensor in enumerate(operator.inputs):
            self._record(f"{operator.label}'s input", tensor, (settings, position))
        if operator.kind in ALIASING_OPERATORS:
            return [self.arena.read(operator.inputs[0])]
        return [
            np.zeros(()) if each.dtype == "resource" else stand_in(each, self.invocations)
            for each in operator.outputs
        ]

    def _record(self, role: str, tensor: Tensor, details: Hashable) -> None:
        seen = _Seen(role, tensor.name, (tensor.dtype, tensor.shape, tensor.quantization, details))
        self._boundary[seen].append(self.arena.bytes_of(tensor).tobytes())


def _spec(tensor: Tensor) -> TensorSpec:
    return TensorSpec((), np.dtype(bool)) if tensor.dtype == "resource" else TensorSpec.of(tensor)


def _compare_boundaries(expected: Boundary, actual: Boundary) -> None:
    for seen in expected | actual:
        if Counter(expected.get(seen)) != Counter(actual.get(seen)):
            raise _DiffersError(f"{seen.role} {seen.name!r} is not the same")


class _ByOrigin(Watcher):
    def __init__(self, trace: _Trace, origins: Sequence[Origin], program: Program) -> None:
        if len(origins) != len(program.kernels):
            raise _DiffersError(f"it has {len(program.kernels):,} kernels, and origins for {len(origins):,}")
        self._expected, self._origins = trace.outputs, origins
        self._covered = {
            number: np.zeros(values.shape[::2], bool) for number, values in trace.outputs.items()
        }

    def kernel(self, number: int, values: Array) -> None:
        origin, row, channel = self._origins[number]
        rows, channels = slice(row, row + values.shape[0]), slice(channel, channel + values.shape[2])
        if origin not in self._expected or not np.array_equal(
            self._expected[origin][rows, :, channels], values
        ):
            raise _DiffersError(
                f"kernel {number} does not equal the lowering's kernel {origin} from row {row} and channel {channel}"
            )
        self._covered[origin][rows, channels] = True

    def check_coverage(self) -> None:
        for number, covered in self._covered.items():
            if not covered.all():
                raise _DiffersError(f"no kernel computes part of the lowering's kernel {number}")


class _ByValue(Watcher):
    def __init__(self, trace: _Trace, hints: dict[Hashable, list[Place]]) -> None:
        self._numbers = list(trace.outputs)
        self._finder = Finder(list(trace.outputs.values()), hints)

    def kernel(self, number: int, values: Array) -> None:
        _, agrees = self._finder.find(number, values, lambda match: not match.errors.any())
        if not agrees:
            raise _DiffersError(f"kernel {number} computes values that no kernel of the lowering does")

    def check_coverage(self) -> None:
        for index, number in enumerate(self._numbers):
            if not self._finder.is_covered(index):
                raise _DiffersError(f"no kernel computes part of the lowering's kernel {number}")
