"""A proposal to a compiled file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

from msgspec import Struct

from workers.npu.cost.system import ARENA
from workers.npu.emit.stream import emit
from workers.npu.weights.codec import WeightReader
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.weights import Encoded, Slice, WeightEncoder
from workers.pipeline.codegen.commands import Linker
from workers.pipeline.codegen.kernels import kernels_of
from workers.pipeline.codegen.memory_map import Addresses, MemoryMap, buffers_of
from workers.pipeline.codegen.package import package
from workers.pipeline.codegen.schedule import Outline, Schedule, Step, schedule_of
from workers.pipeline.codegen.transfers import TransferPlanner
from workers.pipeline.ir.parts import Part


class Proposal(Struct, frozen=True):
    outline: Outline
    addresses: Addresses


@dataclass(frozen=True)
class Generated:
    file: bytes
    steps: list[Step]  # one for each kernel, in running order
    fast_bytes: list[int]  # in use at each


def generate(
    lowering: bytes, proposals: Sequence[Proposal], capacities: Sequence[int], pricer: Pricer
) -> Generated:
    """The quickest proposal, with weights prefetched into fast memory of the best of those sizes."""
    program, system = pricer.program, pricer.system
    encoded: dict[Slice, Encoded] = {}
    reader = WeightReader(program.accelerator)
    encoder = WeightEncoder(program, reader)

    def encoded_size(part: Part, piece: Slice) -> int:
        if piece not in encoded:
            encoded[piece] = encoder.encode(part, piece)
        return len(encoded[piece].data)

    planners = (transfer_planner(*_laid_out(each, pricer), encoded_size, pricer) for each in proposals)
    attempts = (
        (planner, planner.plan(capacity, from_top))
        for planner in planners
        for capacity, from_top in product(capacities, (False, True))
    )
    planner, transfers = min(attempts, key=lambda each: (each[1].cycles, each[1].fast_bytes))

    schedule, memory = planner.schedule, planner.memory
    steps = {position: step for position, step in enumerate(schedule.steps) if isinstance(step, Step)}
    linker = Linker(program, planner, {piece: encoded[piece] for piece in planner.sizes})
    streams = [emit(commands, program.accelerator) for commands in linker.streams(transfers)]
    sizes = {ARENA: memory.sizes[ARENA]} | {system.fast_region: transfers.fast_bytes}
    file = package(lowering, program, streams, bytes(linker.constants.data), memory.tensor_addresses, sizes)

    in_use = memory.tensor_bytes(system.fast_region, len(schedule.steps))
    for load in transfers.weight_loads():
        in_use[max(load.free_from, 0) : load.steps[-1] + 1] += load.size
    return Generated(file, list(steps.values()), in_use[list(steps)].tolist())


def transfer_planner(
    schedule: Schedule, memory: MemoryMap, size_of: Callable[[Part, Slice], int], pricer: Pricer
) -> TransferPlanner:
    owners = {step.weights: step.part for step in schedule.steps if isinstance(step, Step) and step.weights}
    sizes = {piece: size_of(part, piece) for piece, part in owners.items()}
    kernels = kernels_of(schedule, memory.tensor_addresses, pricer.program)
    return TransferPlanner(schedule, memory, kernels, sizes, pricer.system)


def _laid_out(proposal: Proposal, pricer: Pricer) -> tuple[Schedule, MemoryMap]:
    schedule = schedule_of(proposal.outline, pricer)
    return schedule, MemoryMap(buffers_of(schedule, pricer.program, pricer.system), proposal.addresses)
