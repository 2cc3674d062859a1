"""A proposal to a compiled file."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from workers.npu.cost.system import ARENA
from workers.npu.emit.stream import emit
from workers.npu.weights.codec import WeightReader
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.weights import WeightEncoder
from workers.pipeline.codegen.commands import Linker
from workers.pipeline.codegen.kernels import kernels_of
from workers.pipeline.codegen.memory_map import Addresses, MemoryMap, buffers_of
from workers.pipeline.codegen.package import package
from workers.pipeline.codegen.schedule import Outline, Step, schedule_of
from workers.pipeline.codegen.transfers import TransferPlanner


class Proposal(Struct, frozen=True):
    outline: Outline
    addresses: Addresses


@dataclass(frozen=True)
class Generated:
    file: bytes
    steps: list[Step]  # one for each kernel, in running order
    fast_bytes: list[int]  # in use at each


def generate(lowering: bytes, proposal: Proposal, capacities: Sequence[int], pricer: Pricer) -> Generated:
    """Weights are prefetched into fast memory of whichever of those sizes gives fewest cycles."""
    program, system = pricer.program, pricer.system
    schedule = schedule_of(proposal.outline, pricer)
    memory = MemoryMap(buffers_of(schedule, program, system), proposal.addresses)
    steps = {position: step for position, step in enumerate(schedule.steps) if isinstance(step, Step)}
    owners = {step.weights: step.part for step in steps.values() if step.weights}
    with WeightReader(program.accelerator) as reader:
        encoder = WeightEncoder(program, reader)
        encoded = {piece: encoder.encode(part, piece) for piece, part in owners.items()}

    kernels = kernels_of(schedule, memory.tensor_addresses, program)
    planner = TransferPlanner(
        schedule, memory, kernels, {piece: len(each.data) for piece, each in encoded.items()}, system
    )
    attempts = (planner.plan(capacity, from_top) for capacity in capacities for from_top in (False, True))
    transfers = min(attempts, key=lambda each: (each.cycles, each.fast_bytes))
    linker = Linker(program, planner, encoded)
    streams = [emit(commands, program.accelerator) for commands in linker.streams(transfers)]
    sizes = {ARENA: memory.sizes[ARENA]} | {system.fast_region: transfers.fast_bytes}
    file = package(lowering, program, streams, bytes(linker.constants.data), memory.tensor_addresses, sizes)

    in_use = memory.tensor_bytes(system.fast_region, len(schedule.steps))
    for load in transfers.weight_loads():
        in_use[max(load.free_from, 0) : load.steps[-1] + 1] += load.size
    return Generated(file, list(steps.values()), in_use[list(steps)].tolist())
