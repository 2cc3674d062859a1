"""Plans spelt out as steps, each a box of a Part with its block and its weights."""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from workers.npu.accelerators import Shape
from workers.pipeline.cascade.demands import Plan
from workers.pipeline.cascade.groups import Group, overwriting_pair
from workers.pipeline.cascade.pricing import Portion, Pricer
from workers.pipeline.cascade.storage import TensorStorage, rolling_storage, whole_storage
from workers.pipeline.cascade.weights import WeightSlice, channel_slices
from workers.pipeline.ir.box import Box, Range
from workers.pipeline.ir.parts import Barrier, Copy, Part


class Step(NamedTuple):
    """One kernel or chain of a schedule, which computes a box of a Part's output."""

    part: Part
    box: Box
    block: Shape
    weights: WeightSlice | None
    cascade: int | None = None


class Reservation(NamedTuple):
    """Fast memory that the allocator sets aside, so that a plan's weights always have somewhere to go."""

    first: int  # steps
    last: int
    size: int
    loads: range  # the first step of each slice that takes its turn here


@dataclass
class StepSequence:
    """The steps of an outline in running order, before anything has an address."""

    storage: list[TensorStorage]
    steps: list[Step | Copy | Barrier] = field(default_factory=list)
    reservations: list[Reservation] = field(default_factory=list)
    # Tensors that belong at the low end of memory. An input and the output that overwrites it lie at opposite
    # ends, and plans run top-down and bottom-up by turns, or a chain of them would creep through memory.
    low_tensors: set[int] = field(default_factory=set)
    overwrites: dict[int, int] = field(
        default_factory=dict
    )  # the first step of each plan that does, by start


class Outline(Struct, frozen=True):
    """All the choices behind a sequence of steps."""

    plans: tuple[Plan, ...]
    saving_from: int
    # The starts of the plans whose output stays at the same end of memory as the input that it overwrites.
    staying: tuple[int, ...] = ()
    reserves_weights: bool = True  # otherwise they are copied only where memory happens to be free


def steps_of(outline: Outline, pricer: Pricer) -> StepSequence:
    sequence = _Speller(pricer, outline.saving_from).spell(outline)
    if not outline.reserves_weights:
        sequence.reservations.clear()
    return sequence


class _Speller:
    def __init__(self, pricer: Pricer, saving_from: int) -> None:
        self._pricer, self._program, self._system = pricer, pricer.program, pricer.system
        self._sequence = StepSequence(whole_storage(self._program, self._system, saving_from))
        self._cascades = 0

    def spell(self, outline: Outline) -> StepSequence:
        low = self._sequence.low_tensors
        for plan in outline.plans:
            nodes = self._program.nodes[plan.start : plan.stop]
            touched = {use.tensor for node in nodes for use in node.uses}
            pair = overwriting_pair(self._program, touched, plan.start, plan.stop)
            bottom_up = pair is not None and (pair[0] in low) != (plan.start in outline.staying)
            if any(isinstance(node, Part) and node.gathers for node in nodes):
                bottom_up = False  # as its instalments go
            if pair and not bottom_up:
                low.add(pair[1])
            if pair and plan.stripes:
                self._sequence.overwrites[plan.start] = len(self._sequence.steps)
            if plan.stripes:
                self._add_striped(plan, bottom_up)
                continue
            for node in plan.nodes(self._pricer):
                if isinstance(node, Part):
                    self._add_whole(node, plan.slice_depth)
                else:
                    self._sequence.steps.append(node)
        return self._sequence

    def _add_whole(self, part: Part, slice_depth: int) -> None:
        steps = self._sequence.steps
        depth, first = slice_depth or part.depth, len(steps)
        prices = self._pricer.prices(part, self._sequence.storage)
        block = prices.block(Portion(part.rows, depth, bool(slice_depth)))
        for channels in channel_slices(part, depth):
            steps.append(
                Step(part, part.box._replace(channels=channels), block, _weights(part, channels, block))
            )
        if slice_depth:
            sizes = self._pricer.slice_bytes(part, depth)
            for turn in range(min(2, len(sizes))):
                loads = range(first + turn, len(steps), 2)
                self._sequence.reservations.append(
                    Reservation(first, len(steps) - 1, max(sizes[turn::2]), loads)
                )

    def _add_striped(self, plan: Plan, bottom_up: bool) -> None:
        assert plan.stripes
        sequence = self._sequence
        group = Group(self._program, self._system, plan.stop, plan.stripes, bottom_up)
        while group.start > plan.start:
            for tensor, (_, buffer) in group.prepend()[1].items():
                sequence.storage[tensor] = rolling_storage(buffer, self._system)
        self._cascades += 1
        steps: dict[int, Step] = {}
        parts = reversed(self._program.nodes[plan.start : plan.stop])
        for part, stripes in zip(parts, group.interleaving.stripes, strict=True):
            assert isinstance(part, Part)
            prices, height = self._pricer.prices(part, sequence.storage), stripes.typical_height
            held = self._pricer.holds_weights(part, prices, height)[plan.hold]
            usual = prices.block(Portion(height, part.depth, held))
            weights = _weights(part, part.box.channels, usual)
            positions = (group.interleaving.steps[stripes.places] + len(sequence.steps)).tolist()
            tops, bottoms = (each.tolist() for each in stripes.boxes.rows)
            for position, top, bottom in zip(positions, tops, bottoms, strict=True):
                block = prices.block(Portion(bottom - top, part.depth, held), usual.depth)
                steps[position] = Step(part, part.box.with_rows(top, bottom), block, weights, self._cascades)
            if held:
                size = self._pricer.slice_bytes(part, part.depth)[0]
                sequence.reservations.append(
                    Reservation(positions[0], positions[-1], size, range(positions[0], positions[0] + 1))
                )
        sequence.steps += (steps[position] for position in sorted(steps))


def _weights(part: Part, channels: Range, block: Shape) -> WeightSlice | None:
    return WeightSlice(part.streams, channels, block.depth) if part.kernel.weights else None
