"""The order in which the hardware consumes weights.

An order is an array of positions in a padded OHWI volume, so one description serves both directions.
It counts in cells: the eight input channels that always travel together, or one depthwise weight.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from workers.npu.accelerators import Accelerator
from workers.npu.commands import Kernel, Kind, WeightFormat
from workers.npu.errors import StreamError
from workers.npu.rounding import round_up

Weights = NDArray[np.int16]
_Order = NDArray[np.intp]

_SUB_KERNEL = 8  # rows and columns, with dilation
_INPUT_GROUP = 8
_U85_DEAL = 4  # output channels that go to one decoder before the next has its turn


class WeightLayout(Struct, frozen=True):
    """All that the order of a kernel's weights depends on."""

    accelerator: Accelerator
    shape: tuple[int, int, int, int]  # OHWI; depthwise weights have one input channel
    depthwise: bool
    format: WeightFormat
    ifm_size: int
    stride: tuple[int, int]
    dilation: tuple[int, int]
    block_depth: int
    output_group: int

    @classmethod
    def of(cls, kernel: Kernel, accelerator: Accelerator) -> "WeightLayout":
        window, depthwise = kernel.window, kernel.kind is Kind.DEPTHWISE
        return cls(
            accelerator,
            (kernel.shape.depth, *window.taps, 1 if depthwise else kernel.ifm.shape.depth),
            depthwise,
            kernel.weight_format,
            kernel.ifm.element_size,
            (window.stride_y, window.stride_x),
            (window.dilation_y, window.dilation_x),
            kernel.block.depth,
            kernel.micro_block.depth,
        )

    @property
    def input_block(self) -> int:
        """The input channels that a convolution takes at a time. No register holds this."""
        if self.format.part_kernel:
            return 16
        if self.accelerator.family != "u85":
            return 16 if self.ifm_size == 2 else 32
        if self.format.sparse:
            return 128 if self.ifm_size == 1 else 64
        return 32 if self.accelerator.macs <= 256 and self.output_group == 16 else 64


def to_streams(weights: Weights, layout: WeightLayout) -> list[Weights]:
    """The values of each stream, padding included."""
    traversal, orders = _traverse(layout)
    volume = np.zeros(traversal.volume, np.int16)
    traversal.real_part(volume)[:] = weights.reshape(len(weights), -1, weights.shape[3])
    return [traversal.cells(volume)[positions].view(np.int16) for positions in orders]


def from_streams(streams: list[Weights], layout: WeightLayout) -> Weights:
    """The inverse of `to_streams`. A fast stream may have spare values at its end."""
    if sum(map(len, streams)) < prod(layout.shape):
        raise StreamError("a weight stream holds fewer weights than its kernel needs")
    traversal, orders = _traverse(layout)
    if len(streams) != len(orders):
        raise StreamError(f"a kernel has {len(streams)} weight streams and needs {len(orders)}")
    volume = np.zeros(traversal.volume, np.int16)
    for values, positions in zip(streams, orders, strict=True):
        needed = len(positions) * traversal.cell
        if len(values) < needed or (len(values) > needed and not layout.format.fast):
            raise StreamError(f"a weight stream holds {len(values)} values and needs {needed}")
        traversal.cells(volume)[positions] = traversal.cells(values[:needed])
    weights = traversal.real_part(volume)
    if any(padding.any() for padding in traversal.padding(volume)):
        raise StreamError("a weight stream has values where only padding belongs")
    return weights.reshape(layout.shape).copy()


def _split(size: int, step: int) -> list[range]:
    return [range(size)[start : start + step] for start in range(0, size, step)]


class _Traversal(ABC):
    """The padded volume is (output, tap, input). Its last tap and its spare channels are zero."""

    def __init__(self, layout: WeightLayout) -> None:
        self.layout = layout
        self.outputs, self.height, self.width, self.inputs = layout.shape
        self.part_kernel = layout.format.part_kernel and not layout.depthwise
        self.input_block = layout.input_block
        self.empty_tap = self.height * self.width
        spare_outputs = layout.output_group * layout.accelerator.cores
        inputs = 1 if layout.depthwise else round_up(self.inputs, self.input_block)
        self.volume = (self.outputs + spare_outputs, self.empty_tap + 1, inputs)
        self.cell = 1 if layout.depthwise else _INPUT_GROUP
        self.tap_pitch = inputs // self.cell
        self.output_pitch = self.tap_pitch * (self.empty_tap + 1)

    @abstractmethod
    def streams(self) -> list[_Order]: ...

    def real_part(self, volume: Weights) -> Weights:
        return volume[: self.outputs, : self.empty_tap, : self.inputs]

    def padding(self, volume: Weights) -> tuple[Weights, ...]:
        return volume[self.outputs :], volume[:, self.empty_tap], volume[:, :, self.inputs :]

    def cells(self, values: Weights) -> NDArray[np.void]:
        """A flat view of contiguous values, with an element for each cell."""
        return values.ravel().view(f"V{self.cell * values.itemsize}")

    def sub_kernels(self) -> tuple[list[range], list[range]]:
        """The rows and the columns of the sub-kernels."""
        dilation_y, dilation_x = self.layout.dilation
        return _split(self.height, _SUB_KERNEL // dilation_y), _split(self.width, _SUB_KERNEL // dilation_x)


class _U55Traversal(_Traversal):
    """Each core has every other output channel, in blocks of its share of the block depth."""

    @property
    def cores(self) -> int:
        return min(self.layout.accelerator.cores, self.outputs)

    def streams(self) -> list[_Order]:
        depth = round_up(self.layout.block_depth, self.cores) // self.cores
        pitch = self.output_pitch * self.cores
        orders = []
        for core in range(self.cores):
            full, rest = divmod(len(range(core, self.outputs, self.cores)), depth)
            parts = (
                [np.add.outer(np.arange(full) * depth * pitch, self._block(depth)).ravel()] if full else []
            )
            if rest:
                parts.append(self._block(rest) + full * depth * pitch)
            orders.append(np.concatenate(parts) + core * self.output_pitch)
        return orders

    def _block(self, depth: int) -> _Order:
        group = self.layout.output_group
        outputs = np.arange(round_up(depth, group)) * self.output_pitch * self.cores
        outputs = outputs.reshape(-1, 1, 1, group, 1)  # group, tap, input group, output, input
        taps = [self._taps(*each).reshape(-1, 1, 1, 1) for each in product(*self.sub_kernels())]
        if self.layout.depthwise:
            return np.concatenate([(outputs + each).ravel() for each in taps])
        if self.part_kernel:
            inputs = np.arange(round_up(self.inputs, self.cell) // self.cell).reshape(-1, 1, 1, 1, 1, 1)
            pieces = [
                inputs[at : at + 2] + outputs + each for at in range(0, len(inputs), 2) for each in taps
            ]
            return np.concatenate([piece.ravel() for piece in pieces])
        step = self.input_block // self.cell
        inputs = np.arange(step).reshape(-1, 1, 1)
        first = np.concatenate([(outputs + each + inputs).ravel() for each in taps])
        order: _Order = np.add.outer(np.arange(0, self.tap_pitch, step), first).ravel()
        return order

    def _taps(self, rows: range, columns: range) -> _Order:
        taps = [y * self.width + x for y in rows for x in columns]
        unit = 4 if self.layout.depthwise else 4 // min(self.layout.ifm_size, 2) if self.part_kernel else 1
        order: _Order = np.array(taps + [self.empty_tap] * (-len(taps) % unit)) * self.tap_pitch
        return order


class _U85Traversal(_Traversal):
    """Decoders share each output group, and the input blocks run backwards in every second output block."""

    @property
    def input_unit(self) -> int:
        """The input channels that one tap covers."""
        if self.layout.depthwise:
            return 1
        narrow = self.part_kernel and self.layout.ifm_size == 2 and not self.layout.format.sparse
        return _INPUT_GROUP if narrow else self.input_block

    @property
    def tap_unit(self) -> int:
        if self.layout.depthwise:
            return 10
        if not self.part_kernel:
            return 1
        return 10 if self.layout.ifm_size == 2 or self.layout.format.sparse else 5

    def streams(self) -> list[_Order]:
        layout, decoders = self.layout, self.layout.accelerator.cores
        if layout.output_group % (decoders * _U85_DEAL):
            raise StreamError(f"a kernel's micro-block does not suit {layout.accelerator.name}")
        if layout.format.fast and layout.depthwise:
            raise StreamError("depthwise weights are in the fast format, which only convolutions have")
        first = np.concatenate(list(self._first_decoder()))
        orders = [first + decoder * _U85_DEAL * self.output_pitch for decoder in range(decoders)]
        if not layout.format.fast:
            return orders
        turn = layout.output_group * self.input_unit * self.tap_unit // decoders // self.cell
        return [np.stack([order.reshape(-1, turn) for order in orders], axis=1).ravel()]

    def _first_decoder(self) -> Iterator[_Order]:
        depth = self.layout.block_depth
        blocks: dict[int, list[_Order]] = {}
        for number, start in enumerate(range(0, self.outputs, depth)):
            size = min(depth, self.outputs - start)
            if size not in blocks:
                blocks[size] = self._input_blocks(size)
            yield np.concatenate(blocks[size][:: -1 if number % 2 else 1]) + start * self.output_pitch

    def _input_blocks(self, depth: int) -> list[_Order]:
        layout, unit = self.layout, self.input_unit
        dealt = np.arange(layout.output_group).reshape(-1, layout.accelerator.cores, _U85_DEAL)[:, 0].ravel()
        outputs = np.add.outer(np.arange(0, depth, layout.output_group), dealt) * self.output_pitch
        outputs = outputs.reshape(-1, 1, 1, len(dealt), 1)  # group, tap, input group, output, input
        inputs = np.arange(unit // self.cell).reshape(
            -1, 1, min(unit // self.cell, 1 << layout.format.sparse)
        )
        all_rows, all_columns = self.sub_kernels()
        pieces = [
            (outputs + self._taps(rows, columns).reshape(-1, 1, 1, 1) + inputs).ravel()
            for columns, rows in product(all_columns, all_rows)
        ]
        starts = [start // self.cell for start in range(0, self.inputs, unit)]
        step = 1 if layout.depthwise else self.input_block // unit
        return [
            np.concatenate([piece + start for piece in pieces for start in starts[at : at + step]])
            for at in range(0, len(starts), step)
        ]

    def _taps(self, rows: range, columns: range) -> _Order:
        """The taps snake through the sub-kernel, one phase of the stride at a time."""
        layout, unit = self.layout, self.tap_unit
        stride_y, stride_x = layout.stride if unit > 1 else (1, 1)
        taps = [
            y * self.width + x
            for phase_y, phase_x in product(range(stride_y), range(stride_x))
            for number, y in enumerate(rows[phase_y::stride_y])
            for x in columns[phase_x::stride_x][:: -1 if number % 2 else 1]
        ]
        rounds = np.array(taps + [self.empty_tap] * (-len(taps) % unit)).reshape(-1, unit)
        if layout.depthwise:
            macs = layout.accelerator.macs
            idle = 0 if macs <= 256 and layout.ifm_size == 1 else 2 if macs <= 512 else 6
            rounds = np.hstack([rounds, np.full((len(rounds), idle), self.empty_tap)])
        order: _Order = rounds.ravel() * self.tap_pitch
        return order


@lru_cache(maxsize=16)  # the slices of a layer share a layout, as do the repeated blocks of a network
def _traverse(layout: WeightLayout) -> tuple[_Traversal, list[_Order]]:
    traversal = _U85Traversal(layout) if layout.accelerator.family == "u85" else _U55Traversal(layout)
    return traversal, traversal.streams()
