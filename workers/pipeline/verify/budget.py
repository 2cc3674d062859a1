"""How many inputs the check of every build can afford. It counts work, not time, so that verdicts repeat."""

from math import prod

from workers.pipeline.graph.model import Model
from workers.pipeline.image import Image

# Microseconds for one input, fitted to the public models. The budget is a tenth of what the `vela` command
# takes to start, and gives a model of a few small layers every kind of input.
_BUDGET = 24_000
_PER_KERNEL, _PER_OPERATOR, _PER_ELEMENT = 120, 50, 0.03
_MOST_INPUTS = 16
# Vela's faults lie mostly beyond the operators of plain convolutional networks, so other models get more.
_PLAIN = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "SOFTMAX"),
    *("ADD", "MUL", "RESHAPE", "PAD", "CONCATENATION", "QUANTIZE", "DEQUANTIZE", "LOGISTIC", "LEAKY_RELU"),
}
_UNUSUAL_BUDGET = 4 * _BUDGET
_FEWEST_WITH_STATE = 3  # the first input meets only the initial state
_FEWEST_WITH_LOADER = 2  # only the second meets resident weights that an inference has run over

MOST_WHEN_IN_DOUBT = 12  # while the inputs have shown nothing about some layer


def affordable_inputs(image: Image, source: Model) -> int:
    operators = [*image.model.operators(), *source.operators()]
    elements = sum(prod(kernel.shape) for kernel in image.kernels)
    elements += sum(tensor.size for operator in source.operators() for tensor in operator.outputs)
    cost = _PER_KERNEL * len(image.kernels) + _PER_OPERATOR * len(operators) + _PER_ELEMENT * elements
    has_state = any(tensor.is_variable or tensor.dtype == "resource" for tensor in source.tensors())
    fewest = _FEWEST_WITH_STATE if has_state else _FEWEST_WITH_LOADER if image.loader else 1
    budget = _BUDGET if all(each.kind in _PLAIN for each in source.operators()) else _UNUSUAL_BUDGET
    return max(min(int(budget // cost), _MOST_INPUTS), fewest)
