"""An upper bound on what TensorFlow Lite Micro needs in the arena beside a compiled file's tensors.

Its records are sized as on a 64-bit host, where the tests measure them. On a 32-bit core they are smaller.
Buffers are the larger of what the reference kernels and CMSIS-NN's ask for.
"""

from contextlib import suppress

from flatbuffers import flexbuffers

from workers.npu.rounding import round_up
from workers.pipeline.formats.tflite.compiled import is_npu, npu_operators
from workers.pipeline.formats.tflite.graph import Model, Operator, Tensor
from workers.pipeline.formats.tflite.write import ALIGNMENT

MIN_RESERVE = 2048
_ALLOCATOR_BYTES = 768
_SUBGRAPH_BYTES = 32
_TENSOR_BYTES = 24
_INTERFACE_BYTES = 112  # each input and output of the model has a full record too
_PLANNER_BYTES = 72  # for each tensor and scratch buffer, until the plan is made
_PREPARED_BYTES = 112  # for each operand, while its kernel is prepared
_OPERATOR_BYTES = 96
_KERNEL_BYTES = 128  # the parameters that a kernel works out once
_HANDLE_BYTES = 8  # for each scratch buffer
_REQUEST_BYTES = 16  # the same, until the plan is made
_RESOURCE_BYTES = 48
_CHANNEL_BYTES = 12  # a multiplier, a shift, and CMSIS-NN's sum of the weights
_SOFTMAX_TABLE_BYTES = 2 * 1040
_LSTM_BYTES = 1024
_DEPTHWISE_BLOCK = 124  # the channels that CMSIS-NN takes at once

_BOOKKEEPING = {"VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}


def runtime_bytes(model: Model) -> int:
    tensors, operators = list(model.tensors()), list(model.operators())
    scratches = [scratch_buffers(operator) for operator in operators]
    requests = sum(map(len, scratches))
    lasting = (
        _ALLOCATOR_BYTES
        + _SUBGRAPH_BYTES * len(model.subgraphs)
        + _TENSOR_BYTES * len(tensors)
        + ALIGNMENT * sum(tensor.is_variable for tensor in tensors)
        + _INTERFACE_BYTES * len(model.main.inputs + model.main.outputs)
        + sum(_OPERATOR_BYTES + _lasting_bytes(operator) for operator in operators)
        + _HANDLE_BYTES * requests
        + sum(_RESOURCE_BYTES + round_up(size, ALIGNMENT) for size in resource_sizes(model).values())
    )
    running = max(sum(round_up(size, ALIGNMENT) for size in sizes) for sizes in [[], *scratches])
    # Start-up works in the space that the tensors get afterwards, and may need more than they do.
    starting = _REQUEST_BYTES * requests + max(
        [_PLANNER_BYTES * (len(tensors) + requests), *map(_preparing_bytes, operators)]
    )
    extra = max(running, starting - _least_arena(model))
    return max(MIN_RESERVE, round_up(lasting + extra, ALIGNMENT))


def resource_sizes(model: Model) -> dict[object, int]:
    """The bytes of each resource variable, which the runtime keeps apart from the tensors."""
    names: dict[Tensor, object] = {}
    sizes: dict[object, int] = {}
    for operator in model.operators():
        if operator.kind == "VAR_HANDLE":
            name = (operator.options.container or b"", operator.options.sharedName)
            names |= dict.fromkeys(operator.outputs, name)
            sizes.setdefault(name, 0)
        elif operator.kind == "ASSIGN_VARIABLE" and len(operator.inputs) == 2:
            handle, value = operator.inputs
            sizes[names.get(handle, handle)] = value.nbytes
    return sizes


def _least_arena(model: Model) -> int:
    """The bytes that the tensors take under any schedule."""
    memories = {tensor for npu in npu_operators(model) for tensor in (npu.scratch, npu.fast_scratch)}
    operands = [each for each in model.main.used_tensors() if not each.is_constant and not each.is_variable]
    return max((tensor.nbytes for tensor in operands if tensor not in memories), default=0)


def _preparing_bytes(operator: Operator) -> int:
    operands = operator.inputs[:1] if is_npu(operator) else operator.inputs + operator.outputs
    zero_points = sum(len(tensor.quantization.scales) for tensor in operands if tensor.quantization)
    return _PREPARED_BYTES * len(operands) + 4 * zero_points


def _lasting_bytes(operator: Operator) -> int:
    """The bytes that a kernel keeps from one inference to the next."""
    kind, inputs = operator.custom_code or operator.kind, operator.inputs
    if kind in _BOOKKEEPING or is_npu(operator) or not inputs or not operator.outputs:
        return 0
    output, size = operator.outputs[0], 0
    match kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "TRANSPOSE_CONV" | "FULLY_CONNECTED":
            size = _CHANNEL_BYTES * _depth(output)
        case "SVDF":
            size = sum(4 * _rows(weights) for weights in inputs[1:2])
        case "BATCH_MATMUL":  # a transposed copy of each operand
            size = sum(_PREPARED_BYTES + tensor.nbytes for tensor in inputs) + 4 * _depth(output)
        case "SOFTMAX" if inputs[0].dtype == "int16":
            size = _SOFTMAX_TABLE_BYTES
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            size = _LSTM_BYTES + 8 * 4 * _depth(output)
        case "SignalRfft" | "SignalIrfft":  # twiddle factors and working space
            size = 512 + 3 * max(inputs[0].nbytes, output.nbytes)
        case "SignalFramer" | "SignalStacker" | "SignalOverlapAdd" | "SignalDelay":  # rings, kept twice over
            size = 256 + 2 * (inputs[0].nbytes + output.nbytes + 2 * _option(operator, "delay_length"))
        case "SignalFilterBank" | "SignalFilterBankSpectralSubtraction":
            size = 8 + output.nbytes
    return _KERNEL_BYTES + size


def scratch_buffers(operator: Operator) -> list[int]:
    """The sizes of the scratch buffers that an operator's kernel has while it runs."""
    inputs = operator.inputs
    if is_npu(operator):  # the base addresses for the driver, and their sizes
        return [8 * len(inputs + operator.outputs)] * 2
    if not inputs or not operator.outputs:
        return []
    output, weights = operator.outputs[0], inputs[:2][-1]  # a damaged file may have one input
    match operator.custom_code or operator.kind:
        case "CONV_2D":  # four columns of the unrolled input
            return [4 * round_up(weights.size // _rows(weights), 16), *_unpacked(weights)]
        case "DEPTHWISE_CONV_2D":
            taps = weights.size // _depth(weights)
            return [taps * max(8 * _DEPTHWISE_BLOCK, 2 * _depth(output)), *_unpacked(weights)]
        case "FULLY_CONNECTED":
            return _unpacked(weights)
        case "TRANSPOSE_CONV":  # an accumulator for each result, and a wider copy of the bias
            return [] if output.is_float else [4 * output.nbytes, 8 * _depth(output)]
        case "MEAN" | "SUM":
            return [4 * output.size, 32, 32]
        case "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_ALL":
            return [32, 32]
        case "AVERAGE_POOL_2D":
            return [4 * _depth(output)]
        case "SVDF":
            return [4 * _rows(inputs[0]) * _rows(weights), 4 * output.size]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":  # the gates, each like the cell state
            return [max((tensor.nbytes for tensor in inputs if tensor.is_variable), default=0)] * 4
        case "ADD_N":
            return [8 * len(inputs)]
        case "SignalRfft":
            return [output.nbytes]
        case "TFLite_Detection_PostProcess":
            scores, detections = inputs[:2][-1], _option(operator, "max_detections")
            per_box = [1, 16, 4 * _depth(scores), 4, 4, 4, *[4 * detections] * 4]
            per_box.append(4 * max(_depth(scores), detections))
            return [size * scores.size // _depth(scores) for size in per_box]
    return []


def _unpacked(weights: Tensor) -> list[int]:
    return [weights.size] if weights.dtype == "int4" else []


def _rows(tensor: Tensor) -> int:
    return max(tensor.shape[:1], default=1) or 1


def _depth(tensor: Tensor) -> int:
    return max(tensor.shape[-1:], default=1) or 1


def _option(operator: Operator, name: str) -> int:
    """A number among a custom operator's options, which nothing has validated."""
    with suppress(LookupError, TypeError, ValueError):
        return max(flexbuffers.GetRoot(operator.custom_options or b"").AsMap[name].AsInt, 0)
    return 0
