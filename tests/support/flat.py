"""Writes flatbuffers from nested dicts, for the formats whose own tools are too large to install."""

import flatbuffers
import numpy as np


def flatbuffer(root, identifier):
    """A table is a dict by field number. As with flatc, an earlier field's data lies later in the file."""
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, root), identifier)
    return bytes(builder.Output())


def _write(builder, value):
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, bytes):
        builder.Prep(16, len(value))
        return builder.CreateByteVector(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_write(builder, each) for each in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    children = {
        field: _write(builder, each) for field, each in value.items() if not isinstance(each, np.number)
    }
    builder.StartObject(max(value, default=-1) + 1)
    for field, each in value.items():
        if field in children:
            builder.PrependUOffsetTRelativeSlot(field, children[field], 0)
        else:
            getattr(builder, f"Prepend{each.dtype.name.capitalize()}Slot")(field, int(each), None)
    return builder.EndObject()


def ints(*values):
    return np.array(values, np.int32)
