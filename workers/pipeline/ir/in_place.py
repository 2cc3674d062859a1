"""One-to-one Parts write their output over an input that nothing needs afterwards."""

from collections import Counter
from dataclasses import replace

from workers.npu.commands import FeatureMap, Kind, Window
from workers.npu.emit.ranges import runs_in_address_order
from workers.pipeline.ir.parts import CONSTANT, Barrier, Node, Part
from workers.pipeline.ir.program import Program


def merged_in_place(program: Program, merge_pinned: bool) -> Program:
    """The program with each such input and output as one tensor."""
    uses = Counter(use.tensor for node in program.nodes for use in node.uses)
    merged = list(range(len(program.tensors)))
    for position, node in enumerate(program.nodes):
        if isinstance(node, Part) and is_one_to_one(node):
            output = node.tensors[-1]
            choices = [
                tensor
                for tensor in node.tensors[:-1]
                if _can_overwrite(program, position, node, tensor)
                and (merge_pinned or not (program.pinned[tensor] or program.pinned[output]))
            ]
            if choices:
                merged[output] = merged[min(choices, key=uses.__getitem__)]
    aliases = {key: alias._replace(tensor=merged[alias.tensor]) for key, alias in program.aliases.items()}
    return replace(program, nodes=[_renamed(node, merged) for node in program.nodes], aliases=aliases)


def is_one_to_one(part: Part) -> bool:
    kernel = part.kernel
    copies = kernel.kind is Kind.POOL and kernel.mode != "REDUCE_SUM" and kernel.window == Window()
    in_order = not kernel.runs_whole and runs_in_address_order(part.views[-1])
    return (copies or kernel.kind is Kind.ELEMENTWISE) and in_order


def _can_overwrite(program: Program, position: int, part: Part, tensor: int) -> bool:
    first, last = program.lifetimes
    output = part.tensors[-1]
    if tensor in (CONSTANT, output) or last[tensor] != position or first[output] != position:
        return False
    views = (view for each, view in zip(part.tensors, part.views, strict=True) if each == tensor)
    alike = all(same_addresses(view, part.kernel.ofm) for view in views)
    return alike and program.tensors[tensor] == program.tensors[output]


def same_addresses(view: FeatureMap, other: FeatureMap) -> bool:
    """Whether two views of one tensor have each element in the same place."""
    return _addresses(view) == _addresses(other)


def _addresses(view: FeatureMap) -> tuple[object, ...]:
    strides = view.stride_y, view.stride_x, view.stride_c if view.bricked else 0
    return view.bases[0], view.shape, view.element_size, view.bricked, strides


def _renamed(node: Node, merged: list[int]) -> Node:
    if all(merged[use.tensor] == use.tensor for use in node.uses):
        return node
    if isinstance(node, Barrier):
        return replace(node, uses=tuple(use._replace(tensor=merged[use.tensor]) for use in node.uses))
    return replace(node, tensors=tuple(each if each == CONSTANT else merged[each] for each in node.tensors))
