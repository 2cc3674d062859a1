"""Two exact ways to do PyTorch's change between planes and pixels, which Vela does with a kernel per row.

"strided"      One copy for each channel. It can be striped, so the two layouts are never both whole.
"convolution"  The planes as C x (N/8) x 8, under a C x 1 kernel whose weights are 0 and 1, give
               1 x (N/8) x 8C, which is N pixels of C channels. It is the quicker, and keeps both whole.
"""

import dataclasses
from collections.abc import Iterator
from itertools import groupby
from math import gcd
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from workers.npu.accelerators import Accelerator, Shape
from workers.npu.commands import (
    Activation,
    Arithmetic,
    FeatureMap,
    Kernel,
    Kind,
    Scale,
    WeightFormat,
    Window,
)
from workers.npu.copies import copy_kernel, is_copy
from workers.npu.emit.ranges import channel_offset
from workers.npu.weights.scales import Scales
from workers.pipeline.ir.box import Integers
from workers.pipeline.ir.buffers import address_of, untiled
from workers.pipeline.ir.constants import with_weights
from workers.pipeline.ir.parts import CONSTANT, Node, Part
from workers.pipeline.ir.program import Program

STRIDED, CONVOLUTION = "strided", "convolution"
_MOST_CHANNELS = 64  # each is a Part, and a cascade holds only so many; 16 was seen to gain
_MOST_CONVOLVED = 8  # channels: the rows of one sub-kernel
_GROUP = 8  # pixels that the convolution takes as channels: the least that leaves no MAC idle
_LONGEST_AXIS = 1 << 16
_UNIT_SHIFT = 30


class Transpose(NamedTuple):
    """Parts in a row that together turn `channels` planes of `pixels` into pixels, or else the reverse."""

    parts: list[Part]
    source: int  # its first byte in the tensor that is read
    target: int
    channels: int
    pixels: int
    rows: int  # of the picture, which stripes should follow
    from_planes: bool

    @property
    def can_convolve(self) -> bool:
        groups, rest = divmod(self.pixels, _GROUP)
        is_bytes = self.parts[0].kernel.ifm.element_size == 1
        fits = groups <= _LONGEST_AXIS and self.channels <= _MOST_CONVOLVED
        return self.from_planes and is_bytes and not rest and fits


def find_transposes(program: Program) -> list[Transpose]:
    """Those at an edge of a stream. U85 transposes in one kernel, and has none."""
    if program.accelerator.family == "u85":
        return []
    edges = {alias.tensor for alias in program.aliases.values()}
    found = []
    for chain in _copy_chains(program):
        # It may go on with other copies, such as those of a padding.
        for passes in (each for size in range(len(chain), 0, -1) for each in (chain[:size], chain[-size:])):
            ends = {passes[0][0].tensors[0], passes[-1][0].tensors[1]}
            is_eligible = ends & edges and not any(program.tensors[each].grid for each in ends)
            if is_eligible and (transpose := _as_transpose(passes)):
                found.append(transpose)
                break
    return found


def rewrites_for(transposes: list[Transpose]) -> tuple[str, ...]:
    return (STRIDED,) * bool(transposes) + (CONVOLUTION,) * any(each.can_convolve for each in transposes)


def rewritten(program: Program, rewrite: str) -> Program:
    """The new Parts take the numbers of the first that they replace. What cannot convolve is strided."""
    constants = bytearray(program.constants)
    replacements: dict[Node, list[Node]] = {}
    for transpose in find_transposes(program):
        if rewrite == CONVOLUTION and transpose.can_convolve:
            kernels = [_convolution(transpose, constants, program.accelerator)]
        else:
            kernels = list(_strided_copies(transpose, program.accelerator))
        tensors = transpose.parts[0].tensors[0], transpose.parts[-1].tensors[1]
        replacements |= {part: [] for part in transpose.parts}
        replacements |= {
            part: [dataclasses.replace(part, kernel=kernel, tensors=tensors)]
            for part, kernel in zip(transpose.parts, kernels, strict=False)
        }
    nodes = [new for node in program.nodes for new in replacements.get(node, [node])]
    return dataclasses.replace(program, nodes=nodes, constants=bytes(constants))


def _copy_chains(program: Program) -> list[list[list[Part]]]:
    """Passes of copies, each of which fills a tensor that only the next pass reads."""
    (first, last), chains = program.lifetimes, list[list[list[Part]]]()
    start, passed = 0, None
    for tensors, group in groupby(program.nodes, _copied_tensors):
        nodes = list(group)
        stop = start + len(nodes)
        if tensors:
            if tensors[0] != passed or last[tensors[0]] >= stop:
                chains.append([])
            chains[-1].append([node for node in nodes if isinstance(node, Part)])
        start, passed = stop, tensors[1] if tensors and first[tensors[1]] == start else None
    return chains


def _copied_tensors(node: Node) -> tuple[int, ...]:
    if not (isinstance(node, Part) and is_copy(node.kernel) and node.kernel.window == Window()):
        return ()
    source, target = node.views
    is_plain = source.element_size <= 2 and source.signed == target.signed
    return node.tensors if is_plain and len(set(node.tensors) - {CONSTANT}) == 2 else ()


def _as_transpose(passes: list[list[Part]]) -> Transpose | None:
    """Works out where every element goes, so that nothing rests on how Vela spells a transpose."""
    parts = [part for each in passes for part in each]
    size = parts[0].kernel.ifm.element_size
    if len(parts) < 2 or any(part.kernel.ifm.element_size != size for part in parts):
        return None
    read, written = _moves(passes[0])
    for each in passes[1:]:
        sources, targets = _moves(each)
        positions = written.searchsorted(sources).clip(max=len(written) - 1)
        if not np.array_equal(written[positions], sources) or (np.diff(written) == 0).any():
            return None
        read, written = read[positions], targets
    count, step = len(read), int(np.diff(read[:2]).sum()) // size
    if not 1 < step < count or count % step:
        return None
    steps = size * np.arange(count)
    transposed = steps.reshape(-1, step).T.ravel()
    if not (np.array_equal(written - written[0], steps) and np.array_equal(read - read[0], transposed)):
        return None
    channels, pixels = sorted((step, count // step))
    rows = gcd(pixels, max(map(len, passes)))  # Vela has a kernel for each
    if max(rows, pixels // rows) > _LONGEST_AXIS or channels > min(_MOST_CHANNELS, len(parts)):
        return None
    return Transpose(parts, int(read[0]), int(written[0]), channels, pixels, rows, from_planes=step == pixels)


def _moves(parts: list[Part]) -> tuple[Integers, Integers]:
    """The addresses that copies read and write, in the order of the latter."""
    read, written = (np.concatenate([_addresses(part.views[side]) for part in parts]) for side in (0, 1))
    order = written.argsort()
    return read[order], written[order]


def _addresses(view: FeatureMap) -> Integers:
    rows, columns, _ = np.ogrid[: view.shape.height, : view.shape.width, :1]
    channels = np.array([channel_offset(view, each) for each in range(view.shape.depth)])
    addresses: Integers = np.ravel(address_of(view, rows, columns, 0) + channels)
    return addresses


def _view(like: FeatureMap, address: int, shape: Shape, pixel: int) -> FeatureMap:
    """Rows that follow each other with no gap, of pixels that are so many elements apart."""
    size = like.element_size
    strides = {"stride_y": shape.width * pixel * size, "stride_x": pixel * size, "stride_c": size}
    return replace(untiled(like, shape, address), bricked=False, zero_point=0, **strides)


def _strided_copies(transpose: Transpose, accelerator: Accelerator) -> Iterator[Kernel]:
    parts, source, target, channels, pixels, rows, from_planes = transpose
    like, shape = parts[0].kernel.ifm, Shape(rows, pixels // rows, 1)
    planes, interleaved = (source, target) if from_planes else (target, source)
    for channel in range(channels):
        plane = _view(like, planes + channel * pixels * like.element_size, shape, 1)
        lane = _view(like, interleaved + channel * like.element_size, shape, channels)
        yield copy_kernel(plane, lane, accelerator) if from_planes else copy_kernel(lane, plane, accelerator)


def _convolution(transpose: Transpose, constants: bytearray, accelerator: Accelerator) -> Kernel:
    channels, groups = transpose.channels, transpose.pixels // _GROUP
    depth, like = _GROUP * channels, replace(transpose.parts[0].kernel.ifm, signed=True)
    ifm = _view(like, transpose.source, Shape(channels, groups, _GROUP), _GROUP)
    ofm = _view(like, transpose.target, Shape(1, groups, depth), depth)
    kernel = replace(
        copy_kernel(ifm, ofm, accelerator),
        kind=Kind.CONV,
        mode="",
        shape=ofm.shape,
        window=Window(height=channels),
        weight_format=WeightFormat(part_kernel=True),
        arithmetic=Arithmetic(Activation((-128, 127)), Scale(), global_scale=False),
    )
    # Output channel (pixel, plane) takes the input at the row `plane` and the channel `pixel`.
    weights = np.eye(depth, dtype=np.int16).reshape(depth, _GROUP, 1, channels).transpose(0, 3, 2, 1)
    scales = Scales(*(np.full(depth, value) for value in (0, 1 << _UNIT_SHIFT, _UNIT_SHIFT)))
    return with_weights(kernel, weights, scales, constants, accelerator)
