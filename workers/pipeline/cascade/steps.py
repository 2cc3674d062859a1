"""Plans spelt out as steps, each a piece of a Part with its block and its weights."""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from workers.npu.accelerators import Shape
from workers.pipeline.cascade.groups import Group, overwriting_pair, typical_height
from workers.pipeline.cascade.plans import Plan, holds_weights
from workers.pipeline.cascade.pricing import Portion, Pricer, Prices
from workers.pipeline.cascade.storage import TensorStorage, rolling_storage, sites_of, whole_storage
from workers.pipeline.cascade.weights import WeightSlice
from workers.pipeline.ir.parts import Barrier, Part


class Step(NamedTuple):
    """One kernel: output rows `top` to `bottom` of a Part, and the channels of its slice if it has one."""

    part: Part
    top: int
    bottom: int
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
    storage: list[TensorStorage]
    steps: list[Step | Barrier] = field(default_factory=list)
    reservations: list[Reservation] = field(default_factory=list)
    # Tensors that belong at the low end of memory. An input and the output that overwrites it lie at opposite
    # ends, and plans run top-down and bottom-up by turns, or a chain of them would creep through memory.
    low_tensors: set[int] = field(default_factory=set)
    sweeps: dict[int, int] = field(default_factory=dict)  # for each plan that overwrites, its first step


class Outline(Struct, frozen=True):
    """All the choices behind a sequence."""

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
            if pair and not bottom_up:
                low.add(pair[1])
            if pair and plan.stripes:
                self._sequence.sweeps[plan.start] = len(self._sequence.steps)
            if plan.stripes:
                self._add_striped(plan, bottom_up)
                continue
            for node in nodes:
                if isinstance(node, Barrier):
                    self._sequence.steps.append(node)
                else:
                    self._add_whole(node, plan.slice_depth)
        return self._sequence

    def _add_whole(self, part: Part, slice_depth: int) -> None:
        steps, total = self._sequence.steps, part.kernel.shape.depth
        depth, first = slice_depth or total, len(steps)
        block = self._prices(part).block(Portion(part.rows, depth, bool(slice_depth)))
        for front in range(0, total, depth):
            steps.append(
                Step(part, 0, part.rows, block, _slice(part, front, min(front + depth, total), block))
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
            for tensor, (_, fold) in group.prepend()[1].items():
                sequence.storage[tensor] = rolling_storage(fold, self._system)
        self._cascades += 1
        steps: dict[int, Step] = {}
        parts = reversed(self._program.nodes[plan.start : plan.stop])
        for part, run in zip(parts, group.interleaving.runs, strict=True):
            assert isinstance(part, Part)
            prices, height, depth = self._prices(part), typical_height(run), part.kernel.shape.depth
            held = holds_weights(self._pricer, part, prices, height)[plan.hold]
            usual = prices.block(Portion(height, depth, held))
            positions = (group.interleaving.steps[run.stripes] + len(sequence.steps)).tolist()
            for position, top, bottom in zip(positions, run.tops.tolist(), run.bottoms.tolist(), strict=True):
                block = prices.block(Portion(bottom - top, depth, held), usual.depth)
                steps[position] = Step(
                    part, top, bottom, block, _slice(part, 0, depth, usual), self._cascades
                )
            if held:
                size = self._pricer.slice_bytes(part, depth)[0]
                sequence.reservations.append(
                    Reservation(positions[0], positions[-1], size, range(positions[0], positions[0] + 1))
                )
        sequence.steps += (steps[position] for position in sorted(steps))

    def _prices(self, part: Part) -> Prices:
        return self._pricer.prices(part, sites_of(part, self._sequence.storage, self._program, self._system))


def _slice(part: Part, front: int, back: int, block: Shape) -> WeightSlice | None:
    return WeightSlice(part.streams, front, back, block.depth) if part.kernel.weights else None
