"""Tensors to which the lowering gives more bytes, or a longer life, than they need."""

from dataclasses import replace

from workers.npu.rounding import round_up
from workers.pipeline.ir.buffers import ALIGNMENT, Buffer
from workers.pipeline.ir.in_place import same_addresses
from workers.pipeline.ir.parts import Part
from workers.pipeline.ir.program import Program


def trimmed(program: Program) -> Program:
    """Each tensor ends with the last row that is used. Vela sizes some for a shape that it then changes."""
    ends = [0] * len(program.tensors)
    for node in program.nodes:
        for use in node.uses:
            ends[use.tensor] = max(ends[use.tensor], use.end)

    def trim(buffer: Buffer, end: int, pinned: bool) -> Buffer:
        if pinned or not end:
            return buffer
        if not buffer.grid:
            return buffer._replace(size=int(round_up(end, ALIGNMENT)))
        size = int(round_up(end, buffer.row_bytes))
        return buffer._replace(size=size, grid=buffer.grid._replace(height=size // buffer.row_bytes))

    return replace(program, tensors=list(map(trim, program.tensors, ends, program.pinned)))


def with_scratch_apart(program: Program) -> Program:
    """A tensor that is filled anew for each use, as in a matrix product, becomes one tensor for each."""
    users: dict[int, list[Part]] = {}
    excluded = {tensor for tensor, pinned in enumerate(program.pinned) if pinned}
    for node in program.nodes:
        for tensor in {use.tensor for use in node.uses}:
            if isinstance(node, Part):
                users.setdefault(tensor, []).append(node)
            else:
                excluded.add(tensor)
    tensors, renamed = list(program.tensors), {part: part.tensors for part in program.parts()}
    for tensor, parts in users.items():
        fills = [part for part in parts if tensor not in part.tensors[:-1]]
        if tensor in excluded or len(fills) < 2 or not _is_seen_alike(tensor, parts):
            continue
        version = tensor
        for part in parts:
            if part is not parts[0] and tensor not in part.tensors[:-1]:
                version = len(tensors)
                tensors.append(tensors[tensor])
            renamed[part] = tuple(version if each == tensor else each for each in renamed[part])
    nodes = [
        replace(node, tensors=renamed[node])
        if isinstance(node, Part) and renamed[node] != node.tensors
        else node
        for node in program.nodes
    ]
    return replace(program, nodes=nodes, tensors=tensors)


def _is_seen_alike(tensor: int, parts: list[Part]) -> bool:
    """Whether every view is of the same elements, so that a write leaves nothing of the one before."""
    views = (
        view for part in parts for each, view in zip(part.tensors, part.views, strict=True) if each == tensor
    )
    first = next(views)
    return all(same_addresses(first, view) for view in views)
