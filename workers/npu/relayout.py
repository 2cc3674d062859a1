"""Turn the input of a REDUCE_SUM from NHCWB16 into NHWC, where the accelerator needs that.

Each row keeps its bytes, and only their order changes, so the allocation still holds. Every kernel that
writes or reads those values changes with it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from workers.npu.accelerators import Accelerator
from workers.npu.commands import BRICK, Command, Dma, FeatureMap, Kernel, Storage
from workers.npu.hazards.access import Access, dma_access, map_accesses, overlap
from workers.npu.hazards.precedent import sums_bricks
from workers.npu.rounding import ceil_divide

_Operand = tuple[int, str]  # a command's position over all streams, and the name of one of its fields
_UNKNOWN = (-1, "")  # whatever put bytes in memory before the streams ran


def with_nhwc_sums(streams: Sequence[list[Command]], accelerator: Accelerator) -> list[list[Command]]:
    """The streams share an arena, and are in running order. What cannot be re-laid stays as it is."""
    commands = [command for stream in streams for command in stream]
    sums = [
        n for n, each in enumerate(commands) if isinstance(each, Kernel) and sums_bricks(each, accelerator)
    ]
    if not sums:
        return list(streams)
    links = _links(commands)
    for position in sums:
        group = _connected((position, "ifm"), links)
        if any(name not in ("ifm", "ifm2", "ofm") for _, name in group):
            continue
        views = _relaid([getattr(commands[n], name) for n, name in group])
        for (n, name), view in zip(group, views, strict=False):
            commands[n] = replace(commands[n], **{name: view})
    remaining = iter(commands)
    return [[next(remaining) for _ in stream] for stream in streams]


def _links(commands: list[Command]) -> dict[_Operand, set[_Operand]]:
    """Operands that must agree on a layout: a reader and its writers, and the two sides of work in place."""
    touches = [list(_touches(command)) for command in commands]
    ends: dict[int, int] = defaultdict(int)
    for access in (access for each in touches for _, accesses in each for access in accesses):
        ends[access.region] = max(ends[access.region], access.end)
    last_writers = {region: np.zeros(end, np.int32) for region, end in ends.items()}
    writers, links = [_UNKNOWN], defaultdict[_Operand, set[_Operand]](set)
    for position, operands in enumerate(touches):
        if not operands:
            continue
        *reads, (output, written) = operands
        for name, accesses in reads:
            numbers = {n for each in accesses for n in np.unique(_cells(each, last_writers)).tolist()}
            partners = [writers[number] for number in numbers]
            if name != "source" and not getattr(commands[position], name).bricked:
                partners = []  # NHWC never holds bricks: the CPU has written those bytes since
            if overlap(accesses, written):
                partners.append((position, output))
            for partner in partners:
                links[position, name].add(partner)
                links[partner].add((position, name))
        for access in written:
            _cells(access, last_writers).fill(len(writers))
        writers.append((position, output))
    return links


def _touches(command: Command) -> Iterator[tuple[str, Sequence[Access]]]:
    """The bytes of each operand. The one that is written comes last."""
    if isinstance(command, Dma):
        yield "source", [dma_access(command, command.source)]
        yield "destination", [dma_access(command, command.destination)]
    elif isinstance(command, Kernel):
        for name in ("ifm", "ifm2", "ofm"):
            view = getattr(command, name)
            if view and view.storage is Storage.MEMORY:
                yield name, map_accesses(view)


def _cells(access: Access, memories: dict[int, np.ndarray]) -> np.ndarray:
    memory = memories[access.region]
    strides = [stride * memory.itemsize for stride in access.strides]
    return np.ndarray(access.counts, memory.dtype, memory, access.start * memory.itemsize, strides)


def _connected(start: _Operand, links: dict[_Operand, set[_Operand]]) -> list[_Operand]:
    found, pending = {start}, [start]
    while pending:
        fresh = links[pending.pop()] - found
        found |= fresh
        pending += fresh
    return sorted(found)


def _relaid(views: list[FeatureMap]) -> list[FeatureMap]:
    """The views as NHWC, or none unless they are plain windows of one NHCWB16 tensor that fill its rows."""
    layouts = {
        (each.bricked, each.element_size, each.stride_y, each.stride_c, each.stride_x) for each in views
    }
    bricked, size, pitch, brick_pitch, brick_bytes = min(layouts)
    if len(layouts) > 1 or not bricked or brick_bytes != BRICK * size or not 0 < brick_pitch <= pitch:
        return []
    origin, bricks = min(each.bases[0] for each in views), pitch // brick_pitch
    pixel, relaid, right, back = bricks * brick_bytes, [], 0, 0
    for view in views:
        row, within = divmod(view.bases[0] - origin, pitch)
        brick, column_offset = divmod(within, brick_pitch)
        column, misplaced = divmod(column_offset, brick_bytes)
        if misplaced or len(view.tiles()) > 1:
            return []
        right, back = (
            max(right, column + view.shape.width),
            max(back, brick + ceil_divide(view.shape.depth, BRICK)),
        )
        base = origin + row * pitch + column * pixel + brick * brick_bytes
        relaid.append(replace(view, bases=(base, 0, 0, 0), bricked=False, stride_x=pixel, stride_c=size))
    return relaid if (right * pixel, back) == (pitch, bricks) else []
