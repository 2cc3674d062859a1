"""Which layers the inputs so far have shown nothing about.

A wrong layer can hide behind a saturated, pooled or arg-maxed output. So each layer must be found in the
file, or else a later tensor must vouch for it, as one does for a layer that was fused away.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

import numpy as np

from workers.npu.memory import Array
from workers.pipeline.execute.recurrent import LSTM
from workers.pipeline.graph.model import Operator, Tensor
from workers.pipeline.verify.layers import WEIGHTED, Layers

FEWEST_TELLING_VALUES = 8

# Each begins a kernel of its own, so that what it reads must be in memory.
_GATHERING = {
    *WEIGHTED,
    *("BATCH_MATMUL", "SOFTMAX", "ARG_MAX", "ARG_MIN", "AVERAGE_POOL_2D", "MAX_POOL_2D", LSTM),
    *("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"),
}
_CONVERSIONS = {"QUANTIZE", "DEQUANTIZE", "CAST"}  # these alone can vanish into any reader


class Evidence:
    def __init__(self, layers: Layers, stood_in: Callable[[], Collection[Operator]]) -> None:
        """The results of the operators that `stood_in` gives do not depend on their inputs."""
        self._layers, self._stood_in = layers, stood_in
        self._always_found = set(layers.tensors)
        self._once_proven: set[Tensor] = set()
        self._values: dict[Tensor, set[float]] = defaultdict(set)

    def add(self, found: set[Tensor], expected: Mapping[Tensor, Array]) -> list[Tensor]:
        """Take in one input, and return the layers that it shows nothing about."""
        self._always_found &= found
        values = {tensor: _some_values(expected[tensor]) for tensor in found}
        for tensor, some in values.items():
            self._values[tensor].update(some)
        telling = {tensor for tensor, some in values.items() if len(some) >= FEWEST_TELLING_VALUES}
        self._once_proven |= telling
        return self._lost(found, telling)

    def was_proven(self, tensor: Tensor) -> bool:
        """Whether the file has computed it on some input, beyond chance."""
        return tensor in self._once_proven

    def lost(self) -> list[Tensor]:
        """The layers that all the inputs together show nothing about."""
        found = self._always_found
        return self._lost(found, {each for each in found if len(self._values[each]) >= FEWEST_TELLING_VALUES})

    def _lost(self, found: set[Tensor], telling: set[Tensor]) -> list[Tensor]:
        """A tensor with few distinct values is often right after a wrong layer.

        It vouches only for what can be part of its own kernel.
        """
        layers, stood_in = self._layers, self._stood_in()
        upstream: set[Tensor] = set()
        fused: set[Tensor] = set()
        for tensor in reversed(layers.tensors):
            operator = layers.producers[tensor]
            if operator in stood_in:
                continue
            if tensor in upstream or tensor in telling:
                upstream.update(operator.inputs)
            elif (tensor in found or tensor in fused) and operator.kind not in _GATHERING:
                fused.update(operator.inputs)
        shown = found | upstream | fused
        return [
            tensor
            for tensor in layers.computing
            if tensor not in shown and tensor in layers.varying
            # A float is either the CPU's own result, or held as integers by a rewrite that was proven alone.
            if layers.producers[tensor].kind not in _CONVERSIONS and not tensor.is_float
        ]


def _some_values(values: Array) -> list[float]:
    if values.dtype == "bool":  # only their patterns can tell anything
        values = np.packbits(values)
    some: list[float] = np.unique(values.ravel()[:: values.size // 256 | 1])[:FEWEST_TELLING_VALUES].tolist()
    return some
