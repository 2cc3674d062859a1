"""What Vela adds to a .tflite file: `ethos-u` operators, and a plan of the arena."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from farm.spec.errors import ModelError
from workers.npu.commands import CACHE
from workers.npu.decode import decode
from workers.npu.emit.ranges import addresses_region
from workers.npu.errors import NpuError
from workers.npu.payload import Payload, unpack_payload
from workers.pipeline.graph.model import Model, Operator, Tensor

ETHOS_U = "ethos-u"
ARENA_PLAN = "OfflineMemoryAllocation"
UNPLANNED = -1
_PLAN_HEADER = struct.Struct("<3i")  # version, subgraphs, tensors; one offset per tensor follows


@dataclass(frozen=True)
class NpuOperator:
    """The operands of an `ethos-u` operator by their roles."""

    operator: Operator
    payload: Tensor
    constants: Tensor
    scratch: Tensor
    fast_scratch: Tensor  # the same tensor as `scratch`, unless the cache is a memory of its own
    inputs: list[Tensor]
    outputs: list[Tensor]

    @classmethod
    def of(cls, operator: Operator) -> "NpuOperator":
        if len(operator.inputs) < 4 or operator.inputs[0].data is None:
            raise ModelError("An ethos-u operator lacks its command stream or its memories.")
        payload, constants, scratch, fast_scratch, *inputs = operator.inputs
        return cls(operator, payload, constants, scratch, fast_scratch, inputs, operator.outputs)

    @property
    def has_cache(self) -> bool:
        """Vela's Python core gives a second tensor, as large as the scratch, even where it is that memory."""
        if self.fast_scratch is self.scratch or self.fast_scratch.shape != self.scratch.shape:
            return self.fast_scratch is not self.scratch
        try:
            payload = self.driver_payload
            return addresses_region(decode(payload.commands, payload.accelerator), CACHE)
        except NpuError:
            return True  # the hazard check reports a stream that cannot be decoded

    @property
    def driver_payload(self) -> Payload:
        return unpack_payload(bytes(self.payload.data or b""))


def is_npu(operator: Operator) -> bool:
    return operator.custom_code == ETHOS_U


def npu_operators(model: Model) -> list[NpuOperator]:
    return [NpuOperator.of(operator) for operator in model.operators() if is_npu(operator)]


def caches(model: Model) -> set[Tensor]:
    """The fast scratch tensors that the driver puts in a memory of their own, though planned at offset 0."""
    return {npu.fast_scratch for npu in npu_operators(model) if npu.has_cache}


def arena_offsets(model: Model) -> dict[Tensor, int]:
    """Where the plan puts each tensor. Constants, and tensors left to the runtime, are not listed."""
    plan = model.metadata.get(ARENA_PLAN)
    if plan is None:
        return {}
    tensors = list(model.tensors())
    planned = (len(plan) - _PLAN_HEADER.size) // 4
    if planned != len(tensors):
        raise ModelError(
            f"The file's {ARENA_PLAN} has {planned} offsets for {len(tensors)} tensors: Vela copied a stale "
            "plan from its input. Compile the source model with `farm build`, which drops it."
        )
    offsets = struct.unpack_from(f"<{planned}i", plan, _PLAN_HEADER.size)
    return {tensor: offset for tensor, offset in zip(tensors, offsets, strict=True) if offset != UNPLANNED}


def set_arena_offsets(model: Model, offsets: Mapping[Tensor, int]) -> None:
    """Replace the plan. Every tensor must already be in its subgraph's `tensors`."""
    words = [offsets.get(tensor, UNPLANNED) for tensor in model.tensors()]
    header = _PLAN_HEADER.pack(0, len(model.subgraphs), len(words))
    model.metadata[ARENA_PLAN] = header + struct.pack(f"<{len(words)}i", *words)
