"""The cycles of a compiled file, in all and for each layer: the one estimate that builds and tunes quote."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from farm.spec.build import Bound, Estimator, Layer
from farm.spec.target import Target
from workers.npu.cost.kernels import FREE, Cost
from workers.npu.cost.stream import Estimate, estimate_streams
from workers.npu.errors import NotModelledError
from workers.npu.workload import mac_count
from workers.pipeline.image import Image
from workers.pipeline.legalize.prepare import Prepared, VelaBuild
from workers.pipeline.system import system_of


class FileEstimate(NamedTuple):
    cycles: int
    cycles_range: tuple[int, int]  # over the values that the cost model can only guess
    cycles_by: Estimator
    layers: tuple[Layer, ...]


class KernelContext(NamedTuple):
    source: int  # its operator's position in the placements
    sram_bytes: int
    cascade: int | None


def estimate_vela_build(build: VelaBuild, prepared: Prepared, target: Target) -> FileEstimate:
    """A stream with branches has no one timeline, so it keeps Vela's figures, under Vela's name."""
    try:
        sources = list(build.kernel_sources())
    except NotModelledError:
        return FileEstimate(build.cycles, (build.cycles, build.cycles), "vela", build.layers)
    velas = {(layer.subgraph, layer.index): layer for layer in build.layers}
    contexts = []
    for source in sources:
        layer = velas.get((prepared.placements[source].subgraph, prepared.placements[source].index))
        contexts.append(KernelContext(source, *((layer.sram_bytes, layer.cascade) if layer else (0, None))))
    estimate = estimate_image(build.image, contexts, prepared, target)
    # Vela does not say whose a DMA is, so a layer with no kernel counts in the layer that waits for it.
    layers = {place: replace(layer, cycles=0) for place, layer in velas.items()}
    layers |= {(layer.subgraph, layer.index): layer for layer in estimate.layers}
    return estimate._replace(layers=tuple(layers[place] for place in sorted(layers)))


def estimate_image(
    image: Image, contexts: Sequence[KernelContext], prepared: Prepared, target: Target
) -> FileEstimate:
    estimate = estimate_streams(image.recurring_commands, system_of(target))
    cycles = kernel_cycles(estimate)
    by_source = defaultdict(list)
    for number, context in enumerate(contexts):
        by_source[context.source].append(number)
    layers = []
    for source, numbers in sorted(by_source.items()):
        placement, slowest = prepared.placements[source], max(numbers, key=cycles.__getitem__)
        total = sum(cycles[number] for number in numbers)
        height, width, depth = image.kernels[slowest].block
        layers.append(
            Layer(
                placement.subgraph,
                placement.index,
                placement.operator,
                placement.name,
                *prepared.shapes[source],
                macs=sum(mac_count(image.kernels[number]) for number in numbers),
                cycles=total,
                sram_bytes=max(contexts[number].sram_bytes for number in numbers),
                bound=bound_of([estimate.kernel_costs[number] for number in numbers], total, target),
                block=(height, width, depth),
                cascade=contexts[slowest].cascade,
            )
        )
    return FileEstimate(estimate.cycles, estimate.cycles_range, "stream", tuple(layers))


def kernel_cycles(estimate: Estimate) -> list[int]:
    """A kernel's cycles run from the end of the one before, so they include any wait for its weights."""
    ends = [0, *map(round, estimate.kernel_ends[:-1]), estimate.cycles]
    return [end - start for start, end in pairwise(ends)]


def loading_cycles(image: Image, target: Target) -> int:
    """What the first inference takes beyond the later ones."""
    streams = [each.commands for each in image.first_time_streams]
    return estimate_streams(streams, system_of(target)).cycles if streams else 0


def bound_of(costs: Sequence[Cost], cycles: int, target: Target) -> Bound:
    total = Cost(*map(sum, zip(*costs, strict=True)))
    if total == FREE:
        return "output"  # it is chained to another layer, and runs in that one's output stage
    memories: list[Bound] = ["sram" if memory.kind == "Sram" else "flash" for memory in target.ports]
    limits: list[tuple[float, Bound]] = [
        (total.macs, "macs"),
        (total.output, "output"),
        (total.port0, memories[0]),
        (total.port1, memories[1]),
        (cycles - total.body - total.head - total.tail, memories[target.const_port]),  # waiting for DMAs
    ]
    return max(limits)[1]
