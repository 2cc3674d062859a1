"""A Schedule: the quickest of some proposals, with its real weights and every DMA placed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, product
from typing import NamedTuple
from weakref import WeakKeyDictionary

from workers.npu.commands import ARENA, Dma, Kernel, Span
from workers.npu.rounding import round_down, round_up
from workers.npu.weights.codec import WeightReader
from workers.pipeline.cascade.memory.memory_map import MemoryMap, buffers_of
from workers.pipeline.cascade.pricing import Pricer
from workers.pipeline.cascade.proposals import Proposal
from workers.pipeline.cascade.steps import Step, steps_of
from workers.pipeline.cascade.transfers.playback import TransferPlanner, Transfers
from workers.pipeline.cascade.weights import EncodedWeights, WeightEncoder, WeightSlice
from workers.pipeline.ir.box import Box
from workers.pipeline.ir.buffers import ALIGNMENT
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
    resident: dict[WeightSlice, int]  # the addresses of the weights that stay, end to end atop the arena
    resident_constants: dict[Span, int] = field(default_factory=dict)  # `aligned` spans, above those

    @property
    def resident_weights(self) -> bytes:
        """And the other constants that stay."""
        constants = self.program.constants
        others = (
            constants[each.address : each.end].ljust(each.length, b"\0") for each in self.resident_constants
        )
        return b"".join([*(self.weights[each].data for each in self.resident), *others])

    def origins(self) -> Iterator[KernelOrigin]:
        """Where each kernel comes from, in running order."""
        for step, fast_bytes in zip(self.steps, self.fast_bytes, strict=True):
            if isinstance(step, Step):
                part = step.part
                for _, number, source in ((part.kernel, part.number, part.source), *part.followers):
                    yield KernelOrigin(number, step.box, source, fast_bytes, step.cascade)


def aligned(span: Span) -> Span:
    """A copy of this keeps the alignment of what is in the span."""
    start = round_down(span.address, ALIGNMENT)
    return Span(span.region, start, round_up(span.end, ALIGNMENT) - start)


class SliceEncodings(dict[WeightSlice, EncodedWeights]):
    """Each slice is encoded when its size is first asked for."""

    def __init__(self, program: Program) -> None:
        self._encoder = WeightEncoder(program, WeightReader(program.accelerator))

    def size(self, part: Part, weights: WeightSlice) -> int:
        if weights not in self:
            self[weights] = self._encoder.encode(part, weights)
        return len(self[weights].data)


# The schedules of one search share most of their slices.
_encodings: WeakKeyDictionary[Pricer, SliceEncodings] = WeakKeyDictionary()


def planner_of(
    proposal: Proposal, size_of: Callable[[Part, WeightSlice], int], pricer: Pricer
) -> TransferPlanner:
    sequence = steps_of(proposal.outline, pricer)
    memory = MemoryMap(buffers_of(sequence, pricer.program, pricer.system), proposal.addresses)
    return TransferPlanner(sequence, memory, size_of, pricer)


def quickest_schedule(proposals: Sequence[Proposal], capacities: Sequence[int], pricer: Pricer) -> Schedule:
    """Each proposal is tried with weights prefetched into fast memory of each of those sizes."""
    encoded = _encodings.setdefault(pricer, SliceEncodings(pricer.program))
    attempts = (
        (planner, planner.plan(capacity, from_top))
        for planner in (planner_of(each, encoded.size, pricer) for each in proposals)
        for capacity, from_top in product(capacities, (False, True))
    )
    planner, transfers = min(attempts, key=lambda each: (each[1].cycles, each[1].fast_bytes))
    return schedule_of(planner, transfers, encoded, pricer.program)


def schedule_of(
    planner: TransferPlanner, transfers: Transfers, encoded: SliceEncodings, program: Program
) -> Schedule:
    fast_region = planner.system.fast_region
    steps, memory = planner.sequence.steps, planner.memory
    in_use = memory.tensor_bytes(fast_region, len(steps))
    for load in transfers.weight_loads():
        in_use[max(load.free_from, 0) : load.steps[-1] + 1] += load.size
    resident = [each for each in planner.sizes if each in transfers.resident]
    start = round_up(transfers.fast_bytes, ALIGNMENT) if resident else transfers.fast_bytes
    *places, end = accumulate(map(planner.sizes.__getitem__, resident), initial=start)
    return Schedule(
        program,
        steps,
        planner.kernels,
        planner.copies,
        transfers,
        {weights: encoded[weights] for weights in planner.sizes},
        memory.tensor_addresses,
        {ARENA: memory.sizes[ARENA]} | {fast_region: end},
        fast_region,
        (in_use + end - start).tolist(),
        dict(zip(resident, places, strict=True)),
    )
