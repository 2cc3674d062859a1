"""Which channels a model needs: working back from its outputs, those that a needed channel reads."""

from collections.abc import Mapping

import numpy as np

from workers.npu.memory import Array
from workers.pipeline.channels.links import Link, Weighted, link_of
from workers.pipeline.channels.ranges import ValueRanges
from workers.pipeline.graph.model import ABSENT, Operator, Subgraph, Tensor

Kept = Mapping[Tensor, Array]  # a flag for each channel, for the tensors that lose some

_FEWEST = 8  # the NPU computes as many at once, and the checks tell layers apart by their values
_BRICK = 16  # a part that starts between two bricks costs a concatenation the NPU's own layout


def kept_values(values: Mapping[Tensor, Array], kept: Kept) -> Mapping[Tensor, Array]:
    return {
        tensor: each.compress(kept[tensor], -1) if tensor in kept else each for tensor, each in values.items()
    }


class Channels:
    """The checks work this out again from the source, so a compiled file needs no record of it."""

    def __init__(self, graph: Subgraph) -> None:
        self.links = {operator: link for operator in graph.operators if (link := link_of(operator))}
        self.ranges = ValueRanges(self.links)
        # A tensor that has no entry here is needed whole.
        self._needed = {each.outputs[0]: np.zeros(each.outputs[0].shape[-1], bool) for each in self.links}
        unlinked = (
            each for operator in graph.operators if operator not in self.links for each in operator.inputs
        )
        for tensor in (*graph.outputs, *unlinked):
            self._needed.pop(tensor, None)
        self._settle()
        self.kept: Kept = {tensor: flags for tensor, flags in self._needed.items() if not flags.all()}

    def _settle(self) -> None:
        mixing = {each: link.mixing for each, link in self.links.items() if link.mixing}
        reads = {operator: self._reads(layer) for operator, layer in mixing.items()}
        self._spread(reads)
        for tensor, flags in reversed(self._needed.items()):
            if flags.sum() < min(_FEWEST, len(flags)):
                self._fill(tensor, _FEWEST)
                self._spread(reads)

    def _spread(self, reads: Mapping[Operator, Array]) -> None:
        before = -1
        while before < (before := sum(map(np.count_nonzero, self._needed.values()))):
            for operator, link in reversed(self.links.items()):
                result = self._flags(operator.outputs[0])
                if link.mixing:
                    self._flags(link.mixing.x)[reads[operator][result].any(axis=0)] = True
                else:
                    self._tie(operator, link, result)

    def _tie(self, operator: Operator, link: Link, result: Array) -> None:
        is_padding = np.ones_like(result)
        for operand, own, made in link.ties:
            is_padding[made] = False
            if not operand.is_constant:
                flags = self._flags(operand)
                flags[own[result[made]]] = True
                if operator.kind == "CONCATENATION" and len(flags) < len(result) and len(flags) % _BRICK == 0:
                    self._fill(operand, -(-int(flags.sum()) // _BRICK) * _BRICK)
                result[made[flags[own]]] = True
        result |= is_padding

    def _reads(self, layer: Weighted) -> Array:
        """For each output channel, the input channels that it weighs and its bias cannot take in."""
        (up, down), (low, high) = layer.sums, self.ranges.seen_by(layer)
        has_room = (layer.bias is not ABSENT) & ~layer.may_overflow[:, None]
        return np.asarray((up != down) & ~((low == high) & ((low == 0) | has_room)))

    def _flags(self, tensor: Tensor) -> Array:
        return self._needed[tensor] if tensor in self._needed else np.ones(tensor.shape[-1], bool)

    def _fill(self, tensor: Tensor, count: int) -> None:
        flags = self._flags(tensor)
        flags[np.flatnonzero(~flags)[: count - flags.sum()]] = True
