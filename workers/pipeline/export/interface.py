"""The operators and tensors that firmware must provide for, and values to test it with."""

from farm.spec.errors import ModelError
from farm.spec.export import Exported, IoTensor
from workers.npu.memory import Array
from workers.pipeline.execute.samples import TensorSpec
from workers.pipeline.export.self_test import make_self_test
from workers.pipeline.formats.pte.package import PteContainer
from workers.pipeline.formats.tflite.package import TfliteContainer
from workers.pipeline.formats.tflite.reserve import resource_sizes
from workers.pipeline.graph.model import Tensor
from workers.pipeline.image import Image


def refuse_if_not_for_micro(image: Image) -> None:
    if not isinstance(image.container, TfliteContainer):
        raise ModelError(
            "The C export and its self-test are for TensorFlow Lite Micro, which runs only .tflite files."
        )
    payloads = [stream.payload for stream in image.streams.values()]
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


def refuse_if_not_for_runner(image: Image) -> None:
    """A runner takes the whole model's inputs, and the simulator must know what they give."""
    if not isinstance(image.container, PteContainer):
        refuse_if_not_for_micro(image)
    elif image.host_steps:
        raise ModelError(
            "The simulator does not run ExecuTorch's CPU operators, so the whole .pte must be one delegate. "
            "If its inputs or outputs are floats, export it with QuantizeInputs and QuantizeOutputs."
        )
    elif len(image.model.main.inputs) > 1 or len(image.model.main.outputs) > 1:
        raise ModelError("A .pte must have one input and one output, since its delegate may reorder several.")


def describe(image: Image, self_test: bool) -> Exported:
    model = image.model
    inputs, outputs = map(_io, model.main.inputs), map(_io, model.main.outputs)
    if self_test:
        test = make_self_test(image)
        inputs = map(_io, model.main.inputs, test.inputs)
        outputs = map(_io, model.main.outputs, test.outputs, test.tolerances)
    return Exported(
        tuple(sorted({operator.custom_code or operator.kind for operator in model.operators()})),
        tuple(inputs),
        tuple(outputs),
        image.container.runtime_bytes() + _kept_beside_cache(image),
        len(resource_sizes(model)),
        _needs_full_plan(image),
        resident_bytes=image.resident.nbytes if image.resident else 0,
        unplanned_bytes=image.unplanned_bytes,
    )


def _kept_beside_cache(image: Image) -> int:
    """The bytes of unplanned tensors. The runtime lays the cache over planned ones, but not over these."""
    has_cache = any(stream.cache for stream in image.streams.values())
    return has_cache * image.unplanned_bytes


def _needs_full_plan(image: Image) -> bool:
    """Whether the model has a planned variable, or a later subgraph with tensors in the arena.

    Old runtimes put the first elsewhere, and give the second the offsets of the main graph's tensors.
    """
    later = [tensor for graph in image.model.subgraphs[1:] for tensor in graph.tensors]
    return (
        bool(image.first_time_streams)
        or any(tensor.is_variable for tensor in image.offsets)
        or any(tensor.nbytes and not tensor.is_constant for tensor in later)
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
