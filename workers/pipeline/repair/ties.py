"""Larger twins of the comparisons in a model, for a check to meet their rare ties.

Operands on different scales are rounded before they are compared, and the NPU may round unlike the reference.
That flips the result for a few pairs of values, which the check of a small tensor seldom draws.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from workers.pipeline.execute.pitfalls import COMPARISONS
from workers.pipeline.graph.flow import region
from workers.pipeline.graph.model import Model, Operator

_PAIRS = 1 << 18  # four times all that two 8-bit operands can make
_DRAWS = 1 << 11  # against each value of a constant: eight times all that one operand can take


def tie_probes(operators: Iterable[Operator]) -> Iterator[tuple[Operator, Model]]:
    for operator in operators:
        if operator.kind in COMPARISONS and len({each.quantization for each in operator.inputs}) > 1:
            constant = next((each for each in operator.inputs if each.is_constant), None)
            if constant:
                shape = (max(min(_DRAWS, _PAIRS // constant.size), 1), constant.size)
            else:
                shape = (_PAIRS >> 9, 1 << 9)
            operands = [
                replace(each, shape=shape[1:] if each.is_constant else shape, signature=None)
                for each in operator.inputs
            ]
            result = replace(operator.outputs[0], shape=shape, signature=None)
            yield operator, Model([region([replace(operator, inputs=operands, outputs=[result])], [result])])
