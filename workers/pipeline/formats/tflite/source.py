"""Admits a user's file. Each thing that it can be, other than a model to compile, has its own message."""

import math

from ai_edge_litert import schema_py_generated as schema

from farm.spec.errors import ModelError
from farm.spec.file_kinds import seems_compiled
from farm.spec.partition import MAX_MODEL_BYTES
from workers.pipeline.formats.tflite.compiled import is_npu
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.graph.errors import damaged
from workers.pipeline.graph.flow import called_subgraphs
from workers.pipeline.graph.model import Model, Subgraph, Tensor

MAX_RANK = 8
MAX_TENSOR_BYTES = 1 << 30

_CONVERT = "Convert it to a .tflite file with full integer quantisation."
_COMPILED = (
    "The model is already compiled by Vela. Build the .tflite or .tosa file that it was compiled from, "
    "reschedule this one with `farm tune`, or check it with `farm verify`."
)
_QUANTISE = (
    "An Ethos-U runs only integer models: convert it again with full integer quantisation "
    "(a representative dataset, and int8 or int16 activations)."
)
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself. Run `git lfs pull` to fetch it.",
    b"\x89HDF": f"a Keras (HDF5) model. {_CONVERT}",
    b"PK\x03\x04": (
        f"a zip archive, such as a Keras or PyTorch model. {_CONVERT} From PyTorch, export a .pte."
    ),
    b"\x1f\x8b": "compressed with gzip. Unpack it first.",
    b"<": "a web page or other markup, not a model. Download the raw file instead.",
    b"\x08": f"a protocol buffer, such as an ONNX model or a TensorFlow SavedModel. {_CONVERT}",
}

# Options that we rely on, and that Regor does not check.
_OPTIONS = {
    "AVERAGE_POOL_2D": schema.Pool2DOptionsT,
    "CONV_2D": schema.Conv2DOptionsT,
    "DEPTHWISE_CONV_2D": schema.DepthwiseConv2DOptionsT,
    "MAX_POOL_2D": schema.Pool2DOptionsT,
    "RESIZE_NEAREST_NEIGHBOR": schema.ResizeNearestNeighborOptionsT,
    "TRANSPOSE_CONV": schema.TransposeConvOptionsT,
    "VAR_HANDLE": schema.VarHandleOptionsT,
}


def load_source(file: bytes) -> Model:
    _check_format(file)
    model = read_model(file)
    _check_not_compiled(model)
    for subgraph in model.subgraphs:
        for tensor in subgraph.tensors:
            check_tensor(tensor)
        _check_operators(subgraph)
        _check_operands_have_values(subgraph)
    for operator in model.operators():
        called_subgraphs(operator, model)  # refuses an index that leads nowhere
    _check_interface(model.main)
    activations = [tensor for tensor in model.tensors() if not tensor.is_constant]
    if not any(tensor.quantization for tensor in activations if not tensor.is_float):
        refuse_if_float(model)
    return model


def refuse_if_float(model: Model) -> None:
    """Raise if the operators that hold weights compute in floating point."""
    weights = [
        tensor
        for operator in model.operators()
        if operator.outputs and operator.outputs[0].is_float
        for tensor in operator.inputs
        if tensor.is_constant and len(tensor.shape) > 1 and tensor.dtype not in ("int32", "int64")
    ]
    if not all(tensor.is_float for tensor in weights):
        raise ModelError(
            "The model has dynamic-range (hybrid) quantisation: its weights are integers, "
            f"but its activations are float. {_QUANTISE}"
        )
    if weights or all(tensor.is_float for tensor in model.main.inputs + model.main.outputs):
        raise ModelError(f"The model is not quantised: it computes in float. {_QUANTISE}")


def _check_format(file: bytes) -> None:
    if not file:
        raise ModelError("The file is empty. Copy or export the model again.")
    if len(file) > MAX_MODEL_BYTES:
        raise ModelError(f"The file has {len(file):,} bytes; the size limit is {MAX_MODEL_BYTES >> 20} MiB.")
    if file[4:8] == b"TFL3":
        return
    if seems_compiled(file):
        raise ModelError(_COMPILED)
    start = file[:256].removeprefix(b"\xef\xbb\xbf").lstrip()
    for magic, description in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise ModelError(f"The file is {description}")
    raise ModelError(f"The file is not a TFLite model: it lacks the TFL3 identifier. {_CONVERT}")


def _check_not_compiled(model: Model) -> None:
    for operator in model.operators():
        if is_npu(operator):
            raise ModelError(_COMPILED)
        if operator.custom_code == "edgetpu-custom-op":
            raise ModelError(
                "The model is compiled for the Edge TPU. "
                "Build the quantised .tflite file that was given to the Edge TPU compiler."
            )


def check_tensor(tensor: Tensor) -> None:
    if len(tensor.shape) > MAX_RANK:
        raise ModelError(
            f"Tensor {tensor.name!r} has {len(tensor.shape)} dimensions; the limit is {MAX_RANK}."
        )
    if min(tensor.shape, default=0) < 0:
        raise damaged(f"tensor {tensor.name!r} has the shape {list(tensor.shape)}")
    nbytes = tensor.nbytes
    if nbytes > MAX_TENSOR_BYTES:
        raise ModelError(
            f"Tensor {tensor.name!r} of shape {list(tensor.shape)} has {nbytes:,} bytes; "
            f"the limit is {MAX_TENSOR_BYTES >> 30} GiB."
        )
    if tensor.data is not None and len(tensor.data) < nbytes:
        raise damaged(f"tensor {tensor.name!r} needs {nbytes:,} bytes and has {len(tensor.data):,}")
    if (quantization := tensor.quantization) and not 0 <= min(quantization.scales) <= sum(
        quantization.scales
    ) < math.inf:
        raise damaged(f"tensor {tensor.name!r} has a scale that is negative or not a number")


def _check_operators(subgraph: Subgraph) -> None:
    pending = {tensor for operator in subgraph.operators for tensor in operator.outputs}
    for operator in subgraph.operators:
        if not isinstance(operator.options, _OPTIONS.get(operator.kind, object)):
            raise damaged(f"{operator.label} {operator.name!r} lacks its options")
        for tensor in operator.inputs:
            if tensor in pending and not tensor.is_variable:
                raise damaged(f"{operator.label} reads tensor {tensor.name!r} before it is computed")
        for tensor in operator.outputs:
            if not tensor.is_variable and (tensor not in pending or tensor.is_constant):
                raise damaged(f"{operator.label} writes tensor {tensor.name!r}, which already has a value")
            pending.discard(tensor)


def _check_operands_have_values(subgraph: Subgraph) -> None:
    """Refuse an operand that nothing writes, which Vela would compile. A custom kernel's may be scratch."""
    given = {*subgraph.inputs, *(tensor for operator in subgraph.operators for tensor in operator.outputs)}
    for operator in subgraph.operators:
        for tensor in operator.inputs if operator.kind != "CUSTOM" else ():
            if tensor not in given and not (tensor.is_constant or tensor.is_variable) and tensor.nbytes:
                raise ModelError(
                    f"{operator.label} reads tensor {tensor.name!r}, whose values are not in the file. "
                    "Export the model again with its weights inside it, not in external buffers."
                )


def _check_interface(graph: Subgraph) -> None:
    if not graph.operators or not graph.outputs:
        raise ModelError("The model has no operators or no outputs, so there is nothing to compile.")
    for tensor in graph.inputs:
        if tensor.signature and -1 in tensor.signature[1:]:
            raise ModelError(
                f"Input {tensor.name!r} has a dynamic shape, {list(tensor.signature)}: "
                "only the batch dimension may be free. Export the model again with a fixed input size."
            )
