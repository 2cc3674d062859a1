"""Clear the command streams of a compiled .tflite of the hazards that small edits can remove."""

from msgspec.structs import replace

from workers.npu.errors import NpuError
from workers.npu.mend import mended_together
from workers.npu.payload import pack_payload
from workers.pipeline.formats.tflite.compiled import NpuOperator, is_npu
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model


def mend_streams(file: bytes) -> tuple[bytes, list[str]]:
    """The file, with the same bytes if nothing was done, and a sentence for each kind of edit."""
    model, notes = read_model(file), []
    for graph in model.subgraphs:
        operators = [NpuOperator.of(operator) for operator in graph.operators if is_npu(operator)]
        if not operators:
            continue
        try:
            payloads = [npu.driver_payload for npu in operators]
            streams, done = mended_together([each.commands for each in payloads], payloads[0].accelerator)
        except NpuError:
            continue  # the hazard check reports a stream that cannot be decoded
        notes += done
        for npu, payload, commands in zip(operators, payloads, streams, strict=True):
            if commands != payload.commands:
                data = pack_payload(replace(payload, commands=commands))
                npu.payload.data, npu.payload.shape = data, (len(data),)
    return (write_model(model) if notes else file), notes
