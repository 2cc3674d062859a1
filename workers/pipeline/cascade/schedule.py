"""A Schedule: the quickest of some proposals, with its real weights and every DMA placed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from workers.npu.commands import ARENA, Dma, Kernel
from workers.npu.weights.codec import WeightReader
from workers.pipeline.cascade.memory.memory_map import MemoryMap, buffers_of
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.proposals import Proposal
from workers.pipeline.cascade.steps import Step, steps_of
from workers.pipeline.cascade.transfers.playback import TransferPlanner, Transfers
from workers.pipeline.cascade.weights import EncodedWeights, WeightEncoder, WeightSlice
from workers.pipeline.ir.box import Box
from workers.pipeline.ir.parts import Barrier, Copy, Part
from workers.pipeline.ir.program import Program


class KernelOrigin(NamedTuple):
    number: int  # of the lowering's kernel
    box: Box  # of that kernel's output
    source: int  # the operator of the source model
    fast_bytes: int  # in use while it runs
    cascade: int | None


@dataclass(frozen=True)
class Schedule:
    """A program with every choice made. Only the addresses of its constants are left to the linker."""

    program: Program
    steps: list[Step | Copy | Barrier]
    kernels: dict[int, list[Kernel]]  # by position in `steps`
    copies: dict[int, Dma]
    transfers: Transfers
    weights: dict[WeightSlice, EncodedWeights]
    addresses: dict[int, int]  # by tensor
    region_sizes: dict[int, int]
    fast_region: int
    fast_bytes: list[int]  # in use at each step

    def origins(self) -> Iterator[KernelOrigin]:
        """Where each kernel comes from, in running order."""
        for step, fast_bytes in zip(self.steps, self.fast_bytes, strict=True):
            if isinstance(step, Step):
                for each in (step.part, *step.part.followers):
                    yield KernelOrigin(each.number, step.box, each.source, fast_bytes, step.cascade)


def quickest_schedule(proposals: Sequence[Proposal], capacities: Sequence[int], pricer: Pricer) -> Schedule:
    """Each proposal is tried with weights prefetched into fast memory of each of those sizes."""
    program, fast_region = pricer.program, pricer.system.fast_region
    encoded: dict[WeightSlice, EncodedWeights] = {}
    encoder = WeightEncoder(program, WeightReader(program.accelerator))

    def encoded_size(part: Part, weights: WeightSlice) -> int:
        if weights not in encoded:
            encoded[weights] = encoder.encode(part, weights)
        return len(encoded[weights].data)

    def planner_of(proposal: Proposal) -> TransferPlanner:
        sequence = steps_of(proposal.outline, pricer)
        memory = MemoryMap(buffers_of(sequence, program, pricer.system), proposal.addresses)
        return TransferPlanner(sequence, memory, encoded_size, pricer)

    attempts = (
        (planner, planner.plan(capacity, from_top))
        for planner in map(planner_of, proposals)
        for capacity, from_top in product(capacities, (False, True))
    )
    planner, transfers = min(attempts, key=lambda each: (each[1].cycles, each[1].fast_bytes))

    steps, memory = planner.sequence.steps, planner.memory
    in_use = memory.tensor_bytes(fast_region, len(steps))
    for load in transfers.weight_loads():
        in_use[max(load.free_from, 0) : load.steps[-1] + 1] += load.size
    return Schedule(
        program,
        steps,
        planner.kernels,
        planner.copies,
        transfers,
        {weights: encoded[weights] for weights in planner.sizes},
        memory.tensor_addresses,
        {ARENA: memory.sizes[ARENA]} | {fast_region: transfers.fast_bytes},
        fast_region,
        in_use.tolist(),
    )
