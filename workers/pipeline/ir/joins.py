"""Runs of Parts that each go on where the last stopped, joined into a few tall ones.

Vela cuts the ARG_MAX of a large picture into kernels of four pixels, which no cascade could hold.
"""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from workers.npu.commands import Kind
from workers.npu.emit.ranges import runs_in_address_order
from workers.npu.rounding import ceil_divide, round_up
from workers.pipeline.ir.buffers import address_of, untiled
from workers.pipeline.ir.parts import CONSTANT, Node, Part, with_views
from workers.pipeline.ir.program import Program

_SHORTEST_RUN = 48  # fewer Parts can be planned one by one, and are each checked against the lowering
_MOST_ROWS = 1 << 15  # and a grain more, which is within what a kernel's registers hold


def runs_to_join(program: Program) -> list[list[Part]]:
    runs: list[list[Part]] = [[]]
    for node in program.nodes:
        if not (runs[-1] and _continues(runs[-1][-1], node)):
            runs.append([])
        if isinstance(node, Part):
            runs[-1].append(node)
    return [run for run in runs if len(run) >= _SHORTEST_RUN]


def joined(program: Program) -> Program:
    """The new Parts take the numbers of the first that they replace."""
    replacements: dict[Node, list[Part]] = {}
    for run in runs_to_join(program):
        replacements |= {part: [] for part in run}
        replacements[run[0]] = list(_tall_parts(run, program.nodes[program.lifetimes[0][run[0].tensors[0]]]))
    nodes = [new for node in program.nodes for new in replacements.get(node, [node])]
    return dataclasses.replace(program, nodes=nodes)


def _continues(part: Part, following: Node) -> bool:
    kernel, window = part.kernel, part.kernel.window
    if not isinstance(following, Part) or kernel.kind is not Kind.POOL or following.tensors != part.tensors:
        return False
    by_rows = window.height == window.stride_y == 1 and not (window.padded or window.upscale)
    if (
        not by_rows
        or max(part.rows, following.rows) > _MOST_ROWS // 2
        or kernel.is_rigid
        or len(set(part.tensors) - {CONSTANT}) != 2
    ):
        return False
    adjacent = all(
        runs_in_address_order(view) and later.bases[0] == view.bases[0] + part.rows * view.stride_y
        for view, later in zip(part.views, following.views, strict=True)
    )
    same_work = (following.table, following.source) == (part.table, part.source)
    return adjacent and same_work and _any_rows(part) == _any_rows(following)


def _any_rows(part: Part) -> tuple[object, ...]:
    """What a pool does to each row, wherever that is."""
    views = [untiled(view, view.shape._replace(height=1), 0) for view in part.views]
    return part.kernel.kind, part.kernel.mode, part.kernel.window, part.kernel.arithmetic, views


def _tall_parts(run: list[Part], producer: Node) -> Iterator[Part]:
    """They are cut, and striped, where the producer's rows end: only then can their input roll."""
    first, total = run[0], sum(part.rows for part in run)
    row_bytes = producer.kernel.ofm.stride_y if isinstance(producer, Part) else 0
    grain = min(max(row_bytes // first.kernel.ifm.stride_y, 1), _MOST_ROWS)
    step = int(round_up(ceil_divide(total, ceil_divide(total, _MOST_ROWS)), grain))
    for top, part in zip(range(0, total, step), run, strict=False):
        rows = min(step, total - top)
        views = [
            untiled(view, view.shape._replace(height=rows), address_of(view, top, 0, 0))
            for view in first.views
        ]
        kernel = replace(with_views([first.kernel], views)[0], shape=first.kernel.shape._replace(height=rows))
        yield dataclasses.replace(part, kernel=kernel, grain=grain)
