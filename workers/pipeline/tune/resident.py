"""Resident weights in a tune: the room for them, their place in the file, and what they would gain."""

from collections.abc import Sequence

from msgspec.structs import replace

from farm.spec.build import Build
from farm.spec.options import TuneOptions
from farm.spec.target import Target
from workers.npu.commands import ARENA, CONSTANTS, Command, Dma, Kernel
from workers.npu.cost.channels import dma_cycles
from workers.npu.cost.stream import estimate_streams
from workers.npu.rounding import round_down
from workers.pipeline.cascade.front import Point
from workers.pipeline.cascade.options import DEFAULT_SEARCH
from workers.pipeline.cascade.residency import Room
from workers.pipeline.codegen.once import loading_stream
from workers.pipeline.formats.images import read_image
from workers.pipeline.image import Image, KeepingContainer
from workers.pipeline.ir.buffers import ALIGNMENT
from workers.pipeline.system import system_of
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.limits import reserve_bytes
from workers.pipeline.tune.lowering import Lowered
from workers.pipeline.tune.shortlist import Order

_WORTH_MENTIONING = 0.1  # of the cycles
UNLIMITED = 1 << 31  # bytes, which is more than a plan can address


def why_none_stay(lowered: Lowered, target: Target, options: TuneOptions) -> str | None:
    """Why no weights can be resident, whatever the limits."""
    if target.has_dedicated_cache:
        return (
            "the arena is no quicker than the memory that they lie in, and the dedicated cache is the "
            "driver's, which every model overwrites"
        )
    if target.const_port == target.arena_port:
        return "this target has them in the arena's memory already"
    if not isinstance(lowered.build.image.container, KeepingContainer):
        return "this format cannot load them once"
    if options.goal == "sram":
        return "the goal is the least SRAM"
    if options.scheduler == "vela" or lowered.refusal:
        return "Vela's schedules cannot keep them"
    return None


def keeping(image: Image, arena_bytes: int, weights: bytes = b"") -> bytes:
    """The image's file, in which that much arena is kept from the runtime, with any weights at its end."""
    assert isinstance(image.container, KeepingContainer)
    like = next(iter(image.streams.values()))
    loader = loading_stream(like, weights, arena_bytes) if weights else None
    return image.container.write_keeping(image, loading_stream(like, b"", arena_bytes), loader)


def keeping_reserve(lowered: Lowered, budget: Budget) -> int:
    """The runtime's reserve for a build with both of the operators that `keeping` may add."""
    image = lowered.build.image
    if budget.limits.reserve is not None or not image.streams:
        return budget.reserve
    larger = read_image(keeping(image, UNLIMITED - ALIGNMENT, bytes(ALIGNMENT)))
    return reserve_bytes(larger, budget.target, budget.limits)


def reserve_of(image: Image, budget: Budget) -> int:
    """The budget's reserve, which serves every schedule that adds no operator."""
    return reserve_bytes(image, budget.target, budget.limits) if image.first_time_streams else budget.reserve


def solo_orders(
    points: Sequence[Point], lowered: Lowered, budget: Budget, options: TuneOptions
) -> list[Order]:
    """For a model that has the limits to itself."""
    if not options.resident_weights or why_none_stay(lowered, budget.target, options):
        return []
    size = budget._replace(reserve=keeping_reserve(lowered, budget)).fast_bytes(0)
    size = UNLIMITED if size is None else round_down(size - lowered.build.image.unplanned_bytes, ALIGNMENT)
    return resident_orders(points, Room(size, size, size), lowered, budget.target)


def resident_orders(points: Sequence[Point], room: Room, lowered: Lowered, target: Target) -> list[Order]:
    """One order for each rewrite of the Program."""
    groups = (
        [each for each in points if each.rewrite == name]
        for name in dict.fromkeys(each.rewrite for each in points)
    )
    return [order for group in groups for order in _most_promising(group, room, lowered, target)]


def _most_promising(points: Sequence[Point], room: Room, lowered: Lowered, target: Target) -> list[Order]:
    """By turns: the quickest once the room is filled, the simplest, and the quickest as they are."""
    fitting = [each for each in points if each.least_fast_bytes <= min(room.passing, room.total)]
    if not fitting or room.resident <= 0:
        return []
    per_byte, options = cycles_per_byte(target), DEFAULT_SEARCH

    def promise(point: Point) -> float:
        return point.cycles - per_byte * min(room.total - point.fast_bytes, room.resident)

    leaving_room = [each for each in fitting if each.least_fast_bytes + lowered.constant_bytes <= room.total]
    rankings = (
        sorted(fitting, key=promise),
        sorted(leaving_room or fitting, key=lambda each: each.kernels),
        sorted(fitting, key=lambda each: each.cycles),
    )
    by_turns = dict.fromkeys(
        ranking[place].proposal
        for place in range(len(fitting))
        for ranking in rankings
        if place < len(ranking)
    )
    count = max(2, min(options.most_rivals, options.rival_kernels // fitting[0].kernels))
    return [Order(tuple(by_turns)[:count], (), room)]


def cycles_per_byte(target: Target) -> float:
    """The stall that one resident byte removes, while the NPU waits for copies of weights."""
    return dma_cycles(UNLIMITED, CONSTANTS, system_of(target)) / UNLIMITED


def unstalled_cycles(image: Image, target: Target) -> int:
    """What the image's kernels would take with all their constants in the arena."""

    def at_hand(command: Command) -> Command:
        if not isinstance(command, Kernel):
            return command
        weights, scales = (
            tuple(each._replace(region=ARENA) for each in spans)
            for spans in (command.weights, command.scales)
        )
        kernel = command.with_inputs(replace(each, region=ARENA) for each in command.inputs)
        return replace(kernel, weights=weights, scales=scales)

    def is_prefetch(command: Command) -> bool:
        return isinstance(command, Dma) and (command.source.region, command.destination.region) == (
            CONSTANTS,
            ARENA,
        )

    streams = [
        [at_hand(each) for each in stream.commands if not is_prefetch(each)]
        for stream in image.streams.values()
    ]
    return estimate_streams(streams, system_of(target)).cycles


def resident_note(
    build: Build, points: Sequence[Point], lowered: Lowered, budget: Budget, options: TuneOptions
) -> str | None:
    facts, why_not = build.facts, why_none_stay(lowered, budget.target, options)
    if not options.resident_weights:
        return (
            None
            if why_not
            else _forgone_gain(read_image(build.artifact), facts.cycles, points, lowered, budget)
        )
    if not facts.footprint.resident_bytes:
        why_not = why_not or "within the limits, no build that keeps any is quicker"
        return f"No weights are resident: {why_not}."
    return (
        f"{facts.footprint.resident_bytes:,} bytes of weights stay in the arena, so the firmware must leave "
        f"it alone between inferences. The first one loads them, and takes {facts.first_cycles:,} cycles."
    )


def _forgone_gain(
    winner: Image, cycles: int, points: Sequence[Point], lowered: Lowered, budget: Budget
) -> str | None:
    """It takes only the front, and one more pass of the cost model."""
    size = budget.fast_bytes(0)
    size, per_byte = UNLIMITED if size is None else size, cycles_per_byte(budget.target)
    hoped = min(
        (each.cycles - per_byte * (size - each.fast_bytes) for each in points if each.fast_bytes <= size),
        default=cycles,
    )
    if hoped > cycles * (1 - _WORTH_MENTIONING):
        return None
    likely = max(hoped, unstalled_cycles(winner, budget.target))
    if likely > cycles * (1 - _WORTH_MENTIONING):
        return None
    where = "the same limit" if size < UNLIMITED else f"about {lowered.constant_bytes:,} more bytes of SRAM"
    return (
        f"With --resident-weights, each inference after the first would take about {1 - likely / cycles:.0%} "
        f"fewer cycles, in {where}. The firmware must then leave the arena alone between inferences."
    )
