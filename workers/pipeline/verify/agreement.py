"""The rule by which one invocation of a compiled file agrees with the reference, layer by layer.

Vela rounds a few operators differently from the reference kernels, and deep networks amplify that. So as soon
as a layer is found to agree, the reference's values take its place, and the next layer is judged on its own.
"""

from collections.abc import Hashable, Iterator, Mapping
from math import prod

import numpy as np

from workers.npu.commands import Kernel
from workers.npu.copies import is_copy
from workers.npu.memory import Array
from workers.pipeline.channels.kept import Kept, kept_values
from workers.pipeline.execute.cpu import CpuKernels
from workers.pipeline.execute.device import Device, Watcher
from workers.pipeline.graph.model import Tensor
from workers.pipeline.verify.evidence import FEWEST_TELLING_VALUES
from workers.pipeline.verify.finder import Finder, Hints, Match, distance, resembles
from workers.pipeline.verify.layers import WEIGHTED, Layers
from workers.pipeline.verify.tolerance import ROUNDING_ERROR, Tolerance

_SMALL_TENSOR = 4096  # in values; a larger one is not made of pieces of a few
_MOST_GLIMPSES = 64  # kept to name a wrong rearrangement by; a transpose can be thousands of copies


class Comparison(Watcher):
    """Watches a compiled file run on the input that gave the reference `expected`."""

    def __init__(
        self,
        layers: Layers,
        expected: Mapping[Tensor, Array],
        reference: CpuKernels,
        device: Device,
        hints: Hints,
        kept: Kept,
    ) -> None:
        self._tolerance = Tolerance(layers, expected, reference, self._is_settled)
        expected = kept_values(expected, kept)
        self._layers, self._expected, self._device = layers, expected, device
        self._finder = Finder({number: expected[tensor] for tensor, number in layers.numbers.items()}, hints)
        self._in_doubt: set[Tensor] = set()
        self._sizes = {expected[tensor].size for tensor in layers.tensors}
        self._has_flags = any(tensor.dtype == "bool" for tensor in layers.computing)
        self._known: set[Hashable] = set()  # the feature maps in memory that need no second look
        self._glimpses: list[Array] = []  # what kernels read that is no tensor of the source
        self._near_misses: list[tuple[Match, Kernel | None]] = []
        self.largest_error = 0.0  # of those that agree

    def kernel(self, number: int, values: Array) -> Array | None:
        kernel = self._device.image.kernels[number]
        self._look_at_inputs(kernel)
        place = kernel.ofm.region, kernel.ofm.bases[0], kernel.ofm.shape
        # The NPU's true is -1. Such a mask is within a step of zeros, and must not be replaced by them.
        is_mask = self._has_flags and values.dtype.kind == "i" and -1 <= values.min() <= values.max() <= 0
        if is_mask:
            for key, piece in (((number, bool), values != 0), ((number, int), values)):
                if (twin := self._finder.find(key, piece, lambda match: match.is_exact)) and twin.agrees:
                    self._doubt(twin)
        match = None if is_mask or is_copy(kernel) else self._compare(number, values, kernel)
        if match:
            self._known.add(place)
        else:
            self._known.discard(place)
        return None if match is None or match.is_exact else match.expected

    def tensor(self, tensor: Tensor, values: Array) -> Array | None:
        match = self._compare(tensor, values.reshape(1, 1, -1), None)
        return None if match is None or match.is_exact else match.expected

    def found(self) -> set[Tensor]:
        return {each for each, number in self._layers.numbers.items() if self._finder.coverage(number) >= 0.5}

    def output_error(self, tensor: Tensor, values: Array) -> float:
        return self._tolerance.steps(tensor, distance(self._expected[tensor], values))

    def wrong_tensors(self, outputs: list[Array]) -> dict[Tensor, float]:
        """Each with its largest error."""
        errors: dict[Tensor, float] = {}
        for match, kernel in self._near_misses:
            tensor = self._tensor_of(match)
            is_excused = self._is_intermediate(tensor, kernel) or self._is_right_where_read(tensor)
            if not self._finder.is_window_covered(match) and not is_excused:
                errors[tensor] = max(errors.get(tensor, 0), self._error(match))
        for tensor, values in zip(self._layers.graph.outputs, outputs, strict=False):
            gaps = distance(self._expected[tensor], values)
            if not self._tolerance.accepts(tensor, self._expected[tensor], gaps):
                errors[tensor] = self._tolerance.steps(tensor, gaps)
        return errors

    def wrong_moves_before(self, tensor: Tensor) -> Iterator[tuple[Tensor, float]]:
        """The rearrangements that lead to a wrong tensor, where a kernel read something much like them."""
        pending, visited = [tensor] * (tensor in self._layers.producers), self.found()
        while pending:
            for operand in self._layers.producers[pending.pop()].inputs:
                if operand not in visited and self._layers.is_move(operand):
                    visited.add(operand)
                    pending.append(operand)
                    expected = self._expected[operand].ravel()
                    for glimpse in self._glimpses:
                        if (glimpse.size, glimpse.dtype) == (expected.size, expected.dtype):
                            gaps = distance(expected, glimpse)
                            if resembles(expected, gaps) and not self._tolerance.accepts(
                                operand, expected, gaps
                            ):
                                yield operand, self._tolerance.steps(operand, gaps)

    def _look_at_inputs(self, kernel: Kernel) -> None:
        """A tensor made by copies, or in interleaved pieces, is first whole when a kernel reads it."""
        for feature_map in kernel.inputs:
            place = feature_map.region, feature_map.bases[0], feature_map.shape
            if place not in self._known and prod(feature_map.shape) in self._sizes:
                self._glimpse(self._device.operand(feature_map))

    def _glimpse(self, values: Array) -> None:
        if self._finder.cover_twins(values) or self._cover_rounded(values.ravel()):
            return
        if len(self._glimpses) < _MOST_GLIMPSES:
            self._glimpses.append(values.flatten())

    def _cover_rounded(self, values: Array) -> bool:
        """Count as found a tensor that was rounded in pieces too small to tell, and is now read whole."""
        for tensor in self._layers.computing if FEWEST_TELLING_VALUES <= values.size <= _SMALL_TENSOR else ():
            expected, number = self._expected[tensor].ravel(), self._layers.numbers[tensor]
            if (expected.size, expected.dtype) == (values.size, values.dtype) and not self._finder.is_touched(
                number
            ):
                gaps = distance(expected, values)
                is_near = self._tolerance.steps(tensor, gaps) <= ROUNDING_ERROR and resembles(expected, gaps)
                if is_near and self._tolerance.accepts(tensor, expected, gaps):
                    self._finder.cover_twins(expected)
                    self._in_doubt.add(tensor)
                    return True
        return False

    def _compare(self, key: Hashable, piece: Array, kernel: Kernel | None) -> Match | None:
        """The match, if it agrees."""
        match = self._finder.find(key, piece, self._agrees)
        if match and match.agrees:
            self.largest_error = max(self.largest_error, 0 if match.is_exact else self._error(match))
            twins = {self._layers.tensors[place.tensor] for place in match.places}
            if not match.is_exact and sum(not self._layers.is_move(each) for each in twins) > 1:
                self._doubt(match)  # this kernel computes only one of them
            return match
        if match and not match.is_exact and match.resembles and self._is_beyond_chance(match):
            self._near_misses.append((match, kernel))
        if kernel is None:
            self._glimpse(piece)
        return None

    def _agrees(self, match: Match) -> bool:
        tensor = self._tensor_of(match)
        if not self._is_large_enough(match):
            return False
        if match.is_exact:
            return True
        if not match.resembles and not self._is_due(tensor, match):
            return False
        return self._tolerance.accepts(tensor, match.expected, match.errors)

    def _is_large_enough(self, match: Match) -> bool:
        """A few values resemble some part of a larger tensor by chance."""
        return bool(
            match.expected.size >= min(self._expected[self._tensor_of(match)].size, FEWEST_TELLING_VALUES)
        )

    def _is_beyond_chance(self, match: Match) -> bool:
        """Whether a likeness can be held against a piece. A flat one is like many parts of a tensor."""
        is_whole = match.expected.size == self._expected[self._tensor_of(match)].size
        return is_whole or len(np.unique(match.expected)) >= FEWEST_TELLING_VALUES

    def _is_due(self, tensor: Tensor, match: Match) -> bool:
        """Whether a piece that is too small or too flat to resemble anything is the tensor all the same."""
        if (
            match.expected.size < self._expected[tensor].size
            or self._error(match) > ROUNDING_ERROR
            or not self._tolerance.has_exact_inputs(tensor)
        ):
            return False
        if self._finder.is_window_covered(match):  # either piece may be the one that its readers get
            self._doubt(match)
            return False
        return True

    def _doubt(self, match: Match) -> None:
        self._in_doubt.update(self._layers.tensors[place.tensor] for place in match.places)

    def _is_settled(self, tensor: Tensor) -> bool:
        number = self._layers.numbers[tensor]
        if tensor in self._layers.made_in_lines and self._finder.coverage(number) < 0.5:
            return False
        return self._finder.is_touched(number) and tensor not in self._in_doubt

    def _is_intermediate(self, tensor: Tensor, kernel: Kernel | None) -> bool:
        """Whether a piece that is much like the tensor can be a step on the way from it to the next.

        A leaky ReLU, for one, begins by scaling its input, and that input may be nowhere else in memory.
        """
        if self._layers.is_move(tensor):
            return True
        if kernel is None or (kernel.weights and self._layers.producers[tensor].kind in WEIGHTED):
            return False
        found = self.found()
        readers = [each for each, operator in self._layers.producers.items() if tensor in operator.inputs]
        return bool(readers) and all(
            each in found and self._expected[each].size >= self._expected[tensor].size for each in readers
        )

    def _is_right_where_read(self, tensor: Tensor) -> bool:
        """Whether only slices of it are read, and each was found. What they drop may be wrong unharmed."""
        readers = [each for each, operator in self._layers.producers.items() if tensor in operator.inputs]
        are_slices = all(self._layers.producers[each].kind in ("SLICE", "STRIDED_SLICE") for each in readers)
        return are_slices and tensor not in self._layers.graph.outputs and self.found().issuperset(readers)

    def _tensor_of(self, match: Match) -> Tensor:
        return self._layers.tensors[min(place.tensor for place in match.places)]

    def _error(self, match: Match) -> float:
        return self._tolerance.steps(self._tensor_of(match), match.errors)
