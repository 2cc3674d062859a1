"""Operators that go wrong only for some values, which the check of a whole model may never give them."""

from dataclasses import replace

from workers.pipeline.execute.pitfalls import COMPARISONS
from workers.pipeline.graph.flow import region
from workers.pipeline.graph.model import Model, Operator

_PAIRS = 1 << 18  # four times all that two 8-bit operands can make
_DRAWS = 1 << 11  # against each value of a constant: eight times all that one operand can take


def is_unsigned_transpose(operator: Operator) -> bool:
    """Regor may clamp it to 127, and the layer before it may seldom give more."""
    return operator.kind == "TRANSPOSE" and operator.inputs[0].dtype == "uint8"


def tie_probe(operator: Operator) -> Model | None:
    """For a comparison across two scales, a twin large enough to meet nearly all pairs of values.

    The operands are rounded before they are compared, and another rounding flips the result for only a few.
    """
    if operator.kind not in COMPARISONS or len({each.quantization for each in operator.inputs}) == 1:
        return None
    constant = next((each for each in operator.inputs if each.is_constant), None)
    width = constant.size if constant else 1 << 9
    shape = (max(min(_DRAWS, _PAIRS // width), 1), width)
    operands = [
        replace(each, shape=shape[1:] if each.is_constant else shape, signature=None)
        for each in operator.inputs
    ]
    result = replace(operator.outputs[0], shape=shape, signature=None)
    return Model([region([replace(operator, inputs=operands, outputs=[result])], [result])])
