"""The operators and tensors that firmware must provide for, and values to test it with."""

from farm.spec.errors import ModelError
from farm.spec.export import Exported, IoTensor
from workers.pipeline.execute.samples import Array, TensorSpec
from workers.pipeline.formats.tflite.compiled import arena_offsets, caches, npu_operators
from workers.pipeline.formats.tflite.graph import Model, Tensor
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.reserve import resource_sizes, runtime_bytes
from workers.pipeline.self_test import make_self_test


def refuse_if_not_for_micro(file: bytes) -> None:
    payloads = [npu.driver_payload for npu in npu_operators(read_model(file))]
    if any(payload.separate_io for payload in payloads):
        raise ModelError(
            "TensorFlow Lite Micro cannot run a build with --separate-io-regions: it would put the inputs, "
            "the outputs and the scratch at one address. Build without that flag, or export the raw format."
        )
    if any(payload.format == "COP2" for payload in payloads):
        raise ModelError(
            "The Ethos-U core driver refuses a COP2 payload, so this build has no C export. "
            "Build without --cop-format COP2."
        )


def describe(file: bytes, self_test: bool) -> Exported:
    model = read_model(file)
    inputs, outputs = map(_io, model.main.inputs), map(_io, model.main.outputs)
    if self_test:
        test = make_self_test(file)
        inputs = map(_io, model.main.inputs, test.inputs)
        outputs = map(_io, model.main.outputs, test.outputs, test.tolerances)
    return Exported(
        tuple(sorted({operator.custom_code or operator.kind for operator in model.operators()})),
        tuple(inputs),
        tuple(outputs),
        runtime_bytes(model) + _kept_beside_cache(model),
        len(resource_sizes(model)),
        _needs_full_plan(model),
    )


def _kept_beside_cache(model: Model) -> int:
    """The bytes of unplanned tensors. The runtime lays the cache over planned ones, but not over these."""
    offsets = arena_offsets(model)
    unplanned = [tensor for tensor in model.tensors() if not tensor.is_constant and tensor not in offsets]
    return sum(tensor.nbytes for tensor in unplanned) if caches(model) else 0


def _needs_full_plan(model: Model) -> bool:
    """Whether the model has a planned variable, or a later subgraph with tensors in the arena.

    Old runtimes put the first elsewhere, and give the second the offsets of the main graph's tensors.
    """
    later = [tensor for graph in model.subgraphs[1:] for tensor in graph.tensors]
    return any(tensor.is_variable for tensor in arena_offsets(model)) or any(
        tensor.nbytes and not tensor.is_constant for tensor in later
    )


def _io(tensor: Tensor, values: Array | None = None, tolerance: float = 0.0) -> IoTensor:
    spec, data = TensorSpec.of(tensor), None if values is None else values.tobytes()
    return IoTensor(
        tensor.name,
        tensor.shape,
        tensor.dtype,
        spec.dtype.itemsize,
        spec.scale,
        spec.zero_point,
        data,
        tolerance,
    )
