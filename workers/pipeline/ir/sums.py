"""A layer that sums its whole input, such as a global pool or a dense layer, done in instalments.

Such a layer needs all of its input at once, which ends every cascade. Here each few rows give a 32-bit sum of
their own, the sums are added up, and a product scales the total as the layer did. That is how Vela does a
long MEAN, and it is exact.
"""

import dataclasses
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from workers.npu.accelerators import Shape
from workers.npu.commands import (
    ARENA,
    CONSTANTS,
    Activation,
    Arithmetic,
    FeatureMap,
    Kernel,
    Kind,
    Rounding,
    Scale,
    Window,
)
from workers.npu.copies import copy_kernel
from workers.npu.rounding import ceil_divide, round_up
from workers.npu.weights.codec import WeightReader
from workers.npu.weights.order import Weights
from workers.npu.weights.scales import Scales
from workers.pipeline.ir.buffers import ALIGNMENT, Buffer, address_of, untiled
from workers.pipeline.ir.constants import appended, with_weights
from workers.pipeline.ir.parts import CONSTANT, Node, Part
from workers.pipeline.ir.program import Program

SUMS = "sums"
_MOST_INSTALMENTS = 16  # each takes two kernels; more leave fewer rows to hold, for a few percent
_LEAST_SHARE = 8  # a smaller share of the peak is not worth another search; a twelfth gained nothing
_LONGEST_WINDOW = 64  # that Vela gives a depthwise kernel
_WORD = 4  # bytes in a sum
_LIMIT = 1 << 31  # of a sum, and of a factor


class Sum(NamedTuple):
    """A Part with one pixel of output, as weights and scales that 32 bits can hold."""

    part: Part
    step: int  # rows of its input in an instalment, or channels if it has only one row
    weights: Weights
    scales: Scales  # with one shift for all


def find_sums(program: Program) -> list[Sum]:
    """Those that can be done exactly, and whose input is larger than any tensor that has to be whole."""
    if program.accelerator.family == "u85":
        return []
    least = max(program.largest_edge, int(program.live_bytes().max()) // _LEAST_SHARE)
    found = []
    for part in program.parts():
        source = part.tensors[0]
        if source == CONSTANT or program.pinned[source] or program.tensors[source].size <= least:
            continue
        step = _step(part, program.nodes[program.lifetimes[0][source]])
        if step and (terms := _terms(part.kernel, program)):
            found.append(Sum(part, step, *terms))
    return found


def in_instalments(program: Program, first_number: int) -> Program:
    """The last Part of each sum keeps the layer's number. The others count up from `first_number`."""
    writer = _InstalmentWriter(program, count(first_number))
    replacements: dict[Node, list[Part]] = {
        each.part: list(writer.parts(each)) for each in find_sums(program)
    }
    nodes = [new for node in program.nodes for new in replacements.get(node, [node])]
    return dataclasses.replace(
        program, nodes=nodes, tensors=writer.tensors, constants=bytes(writer.constants)
    )


def _step(part: Part, producer: Node) -> int:
    """An instalment takes whole rows of the Part that makes the input. It is 0 if there can be none."""
    kernel, (height, width, depth) = part.kernel, part.kernel.ifm.shape
    is_whole = kernel.shape[:2] == (1, 1) and kernel.window.taps == (height, width)
    is_plain = not (kernel.window.padded or kernel.window.upscale or kernel.arithmetic.activation.function)
    sums = kernel.kind in (Kind.CONV, Kind.DEPTHWISE) or kernel.mode == "AVERAGE"
    if not (is_whole and is_plain and sums and isinstance(producer, Part) and producer.can_stripe):
        return 0
    if height > 1:
        rows = ceil_divide(height, _MOST_INSTALMENTS)
        return rows if max(rows, width) <= _LONGEST_WINDOW else 0
    if kernel.kind is not Kind.CONV or width > 1 or kernel.ifm.bricked or depth % producer.rows:
        return 0
    return int(ceil_divide(producer.rows, _MOST_INSTALMENTS) * depth // producer.rows)


def _terms(kernel: Kernel, program: Program) -> tuple[Weights, Scales] | None:
    if kernel.weights:
        reader = WeightReader(program.accelerator)
        regions = {CONSTANTS: np.frombuffer(program.constants, np.uint8)}
        weights, scales = reader.weights(kernel, regions), reader.scales(kernel, regions)
    elif scale := _narrowed(kernel.arithmetic.ofm_scale, kernel.ofm.element_size):
        depth = kernel.shape.depth
        weights = np.ones((depth, *kernel.window.taps, 1), np.int16)
        scales = Scales(*(np.full(depth, value) for value in (0, scale.multiplier, scale.shift)))
    else:
        return None
    largest = np.abs(weights).sum(axis=(1, 2, 3), dtype=np.int64) << 8 * kernel.ifm.element_size
    fits = max((largest + np.abs(scales.bias)).max(), scales.multiplier.max()) < _LIMIT
    return (weights, scales) if fits and len(set(scales.shift)) == 1 else None


def _narrowed(scale: Scale, output_size: int) -> Scale | None:
    """A pool's multiplier has 32 bits, and a factor only 31. Half of it serves if no result changes."""
    if scale.multiplier < _LIMIT:
        return scale
    if scale.rounding is not Rounding.NATURAL or output_size > 2 or scale.shift < 2:
        return None

    def least_sums(each: Scale) -> list[int]:
        """For each result, the least sum that is rounded to it."""
        span = 1 << 8 * output_size
        return [-((1 - 2 * result << each.shift - 1) // each.multiplier) for result in range(-span, span + 1)]

    halves = (replace(scale, multiplier=(scale.multiplier + up) // 2, shift=scale.shift - 1) for up in (1, 0))
    return next((each for each in halves if least_sums(each) == least_sums(scale)), None)


class _InstalmentWriter:
    def __init__(self, program: Program, numbers: Iterator[int]) -> None:
        self._accelerator, self._numbers = program.accelerator, numbers
        self.tensors, self.constants = list(program.tensors), bytearray(program.constants)

    def parts(self, total: Sum) -> Iterator[Part]:
        part, kernel, depth = total.part, total.part.kernel, total.part.depth
        strides = {"stride_y": depth * _WORD, "stride_x": depth * _WORD, "stride_c": _WORD}
        words = replace(
            untiled(kernel.ofm, kernel.shape, 0),
            region=ARENA,
            element_size=_WORD,
            signed=True,
            bricked=False,
            zero_point=0,
            **strides,
        )
        addition = self._elementwise("ADD", words, words, words, Arithmetic(Activation(None), Scale()))
        first, *others = self._instalments(total, words)
        running, term = self._tensor(depth), self._tensor(depth)
        yield Part(first, (part.tensors[0], running), None, next(self._numbers), part.source)
        for instalment in others:
            yield Part(instalment, (part.tensors[0], term), None, next(self._numbers), part.source)
            yield Part(addition, (running, term, running), None, next(self._numbers), part.source)
        factors = appended(self.constants, total.scales.multiplier.astype("<i4").tobytes())
        scale = Scale(1, int(total.scales.shift[0]), kernel.arithmetic.ofm_scale.rounding)
        product = self._elementwise(
            "MUL",
            words,
            replace(words, region=CONSTANTS, bases=(factors.address, 0, 0, 0)),
            kernel.ofm,
            Arithmetic(kernel.arithmetic.activation, scale),
        )
        tensors = running, CONSTANT, part.tensors[-1]
        yield Part(product, tensors, None, part.number, part.source, gathers=1 + 2 * len(others))

    def _instalments(self, total: Sum, words: FeatureMap) -> Iterator[Kernel]:
        kernel, ifm, (bias, _, _) = total.part.kernel, total.part.kernel.ifm, total.scales
        bits = 40 if not kernel.weights and ifm.element_size == 2 else kernel.arithmetic.accumulator_bits
        by_rows = ifm.shape.height > 1
        for start in range(0, ifm.shape.height if by_rows else ifm.shape.depth, total.step):
            taken = slice(start, start + total.step)
            weights = total.weights[:, taken] if by_rows else total.weights[..., taken]
            _, height, width, depth = weights.shape
            view = (
                untiled(ifm, Shape(height, width, ifm.shape.depth), address_of(ifm, start, 0, 0))
                if by_rows
                else untiled(ifm, Shape(1, 1, depth), address_of(ifm, 0, 0, start))
            )
            instalment = replace(
                kernel,
                kind=kernel.kind if kernel.weights else Kind.DEPTHWISE,
                mode="",
                ifm=view,
                ofm=words,
                window=Window(height, width),
                arithmetic=Arithmetic(Activation(None), Scale(), accumulator_bits=bits, global_scale=False),
            )
            scales = Scales(bias * (start == 0), np.ones_like(bias), np.zeros_like(bias))
            yield with_weights(instalment, weights, scales, self.constants, self._accelerator)

    def _elementwise(
        self, mode: str, first: FeatureMap, second: FeatureMap, result: FeatureMap, arithmetic: Arithmetic
    ) -> Kernel:
        kernel = copy_kernel(first, result, self._accelerator)
        return replace(kernel, kind=Kind.ELEMENTWISE, mode=mode, ifm2=second, arithmetic=arithmetic)

    def _tensor(self, depth: int) -> int:
        self.tensors.append(Buffer(int(round_up(depth * _WORD, ALIGNMENT))))
        return len(self.tensors) - 1
