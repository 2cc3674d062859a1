"""Parts with a single long row, folded into many rows so that they can be cut into stripes.

Where each pixel is computed alone, any width will do, and costs no time. A window along the row, as in a 1-D
convolution, needs the row stood upright. That leaves MACs idle, so it is a rewrite that has to compete.
"""

import dataclasses
from math import gcd

import numpy as np
from msgspec.structs import replace

from workers.npu.accelerators import Accelerator, Shape
from workers.npu.commands import BRICK, CONSTANTS, FeatureMap, Kernel, Window
from workers.npu.emit.ranges import runs_in_address_order
from workers.npu.weights.codec import WeightReader
from workers.pipeline.ir.buffers import Grid, untiled
from workers.pipeline.ir.constants import with_weights
from workers.pipeline.ir.parts import CONSTANT, Node, Part, with_views
from workers.pipeline.ir.program import Program

UPRIGHT = "upright"
_SHORTEST_ROW = 16  # pixels; a shorter one gives too few stripes to save much
_LEAST_SHARE = 4  # a tensor so many times smaller than the model's input or output is not worth cutting
_WIDTHS = (8, 16, 6, 4, *range(10, 65, 2))  # best first: whole micro-blocks and bursts, and yet many rows
_TALLEST_WINDOW = 64  # that Vela gives a convolution


def gains_upright(program: Program) -> bool:
    """Whether a window runs along a single row, over tensors that together outweigh any other."""
    largest = max(buffer.size for buffer in program.tensors)
    return any(
        part.kernel.window != Window() and sum(_sizes(part, program)) > largest
        for part in _widths(program, upright=True)
    )


def folded(program: Program, upright: bool = False) -> Program:
    widths, tensors, constants = (
        _widths(program, upright),
        list(program.tensors),
        bytearray(program.constants),
    )
    replacements: dict[Node, Part] = {}
    for part, width in widths.items():
        views = []
        for tensor, view in zip(part.tensors, part.views, strict=True):
            if grid := _grid(tensor, program):
                grid = grid._replace(height=grid.width // width, width=width)
                tensors[tensor] = tensors[tensor]._replace(grid=grid)
            views.append(_folded_view(view, part.kernel.shape, width, grid))
        kernel = replace(with_views([part.kernel], views)[0], shape=views[-1].shape)
        if kernel.window != Window():
            kernel = _upright(kernel, part.kernel, constants, program.accelerator)
        replacements[part] = dataclasses.replace(part, kernel=kernel)
    nodes = [replacements.get(node, node) for node in program.nodes]
    return dataclasses.replace(program, nodes=nodes, tensors=tensors, constants=bytes(constants))


def _widths(program: Program, upright: bool) -> dict[Part, int]:
    """The Parts to fold, each with the width of its new rows. All users of an NHCWB16 tensor must agree."""
    if program.accelerator.family == "u85":
        return {}
    users: dict[int, list[Part]] = {}
    for part in program.parts():
        for tensor in {each for each in part.tensors if _grid(each, program)}:
            users.setdefault(tensor, []).append(part)
    widths: dict[Part, int] = {}
    seen: set[Part] = set()
    for part in program.parts():
        if part in seen or part.rows > 1 or part.kernel.shape.width < _SHORTEST_ROW:
            continue
        linked = [part]
        seen.add(part)
        for member in linked:
            for other in (other for tensor in member.tensors for other in users.pop(tensor, ())):
                if other not in seen:
                    seen.add(other)
                    linked.append(other)
        if width := _common_width(linked, program, upright):
            widths |= dict.fromkeys(linked, width)
    return widths


def _common_width(parts: list[Part], program: Program, upright: bool) -> int:
    """It is 0 if the Parts stay as they are."""
    largest = max(size for part in parts for size in _sizes(part, program))
    if largest * _LEAST_SHARE < program.largest_edge or not all(_is_one_row(each, program) for each in parts):
        return 0
    if any(part.kernel.window != Window() for part in parts):
        return int(upright)
    columns: list[int] = []
    for part in parts:
        for tensor, view in zip(part.tensors, part.views, strict=True):
            if grid := _grid(tensor, program):
                columns += grid.width, view.shape.width, view.bases[0] % view.stride_c // view.stride_x
    unit = gcd(*columns, *(part.kernel.shape.width for part in parts))
    longest = max(part.kernel.shape.width for part in parts)
    return next((width for width in _WIDTHS if unit % width == 0 and width < longest), 0)


def _is_one_row(part: Part, program: Program) -> bool:
    window = part.kernel.window
    if window.height > 1 or window.width > _TALLEST_WINDOW or window.upscale or part.scales_apart:
        return False
    for tensor, view in zip(part.tensors, part.views, strict=True):
        grid = _grid(tensor, program)
        is_plain = grid.height == 1 if grid else not view.bricked
        if view.shape.height > 1 or not is_plain or not runs_in_address_order(view):
            return False
    return part.rows == 1


def _grid(tensor: int, program: Program) -> Grid | None:
    return None if tensor == CONSTANT else program.tensors[tensor].grid


def _sizes(part: Part, program: Program) -> list[int]:
    return [program.tensors[tensor].size for tensor in set(part.tensors) - {CONSTANT}]


def _folded_view(view: FeatureMap, output: Shape, width: int, grid: Grid | None) -> FeatureMap:
    """`grid` is that of the tensor once it is folded."""
    (_, length, depth), address = view.shape, view.bases[0]
    if grid:
        brick, within = divmod(address, view.stride_c)
        row, brick_pitch = within // view.stride_x // width, width * BRICK * view.element_size
        address = row * grid.pitch() + brick * brick_pitch
        view = replace(view, stride_y=grid.pitch(), stride_c=brick_pitch)
    else:
        view = replace(view, stride_y=view.stride_x * min(width, length))
    if length == 1 < output.width:
        broadcast = output.width > width, width > 1, view.broadcast[2]
        return replace(untiled(view, view.shape, address), broadcast=broadcast)
    shape = Shape(length // width, width, depth)
    return replace(untiled(view, shape, address), broadcast=(False, False, view.broadcast[2]))


def _upright(kernel: Kernel, flat: Kernel, constants: bytearray, accelerator: Accelerator) -> Kernel:
    """The kernel with the window and the weights of `flat` running down a column."""
    old = flat.window
    window = Window(
        old.width, 1, old.stride_x, 1, old.dilation_x, pad_top=old.pad_left, pad_bottom=old.pad_right
    )
    kernel = replace(kernel, window=window)
    if not kernel.weights:
        return kernel
    reader, regions = WeightReader(accelerator), {CONSTANTS: np.frombuffer(bytes(constants), np.uint8)}
    weights = reader.weights(flat, regions).transpose(0, 2, 1, 3)
    return with_weights(kernel, weights, reader.scales(flat, regions), constants, accelerator)
