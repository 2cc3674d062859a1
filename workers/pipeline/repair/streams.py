"""Clears a compiled file's command streams of the hazards that small edits can remove."""

from dataclasses import replace

import msgspec

from workers.npu.errors import NpuError
from workers.npu.mend import mended_together
from workers.npu.payload import pack_payload
from workers.pipeline.image import Image


def mend_streams(image: Image) -> tuple[bytes, list[str]] | None:
    """The mended file and a sentence for each kind of edit, or None if there was nothing to do."""
    streams, notes = dict(image.streams), []
    for graph in image.model.subgraphs:
        own = {operator: streams[operator] for operator in graph.operators if operator in streams}
        if not own:
            continue
        try:
            payloads = [stream.payload for stream in own.values()]
            mended, done = mended_together([each.commands for each in payloads], payloads[0].accelerator)
        except NpuError:
            continue  # the hazard check reports a stream that cannot be decoded
        notes += done
        for (operator, stream), commands in zip(own.items(), mended, strict=True):
            payload = msgspec.structs.replace(stream.payload, commands=commands)
            if payload != stream.payload:
                streams[operator] = replace(stream, driver_data=pack_payload(payload))
    return (image.container.write(replace(image, streams=streams)), notes) if notes else None
