""".pte files as ExecuTorch lays them out, around streams from Vela."""

import io
import struct
from functools import cache

import numpy as np
import pytest

from farm.spec.options import VelaOptions
from tests.support.builds import stock
from tests.support.flat import flatbuffer, ints
from tests.support.zoo import SHARED
from workers.npu.decode import decode
from workers.npu.payload import unpack_payload
from workers.npu.simulator import simulate
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.raw import raw_format

SAMPLES = SHARED / "executorch"
needs_samples = pytest.mark.skipif(
    not SAMPLES.is_dir(), reason="ExecuTorch's samples are not beside the checkout"
)

TRAILER = b"a segment that is no delegate's"
_INT8, _FLOAT = 1, 6


@cache
def raw(model, target="ethos-u55-128", options=VelaOptions()):  # noqa: B008
    return raw_format(read_image(stock(model, target, options)))


def delegate(file, rank=6, holds_scratch=False, extra=(), external=()):
    """A delegate's data, from a file in the raw format."""
    arrays = np.load(io.BytesIO(file))

    def operands(role):
        columns = (arrays[f"{role}_{each}"] for each in ("shape", "elem_size", "offset", "region"))
        rows = [(*shape[-rank:], *rest) for shape, *rest in zip(*columns, strict=True)]
        return ints(len(rows)).tobytes() + ints(*rows).tobytes()

    size = int(arrays["scratch_size"])
    blocks = {
        "vela_bin_stream": b"",
        "cmd_data": arrays["cmd_data"].tobytes(),
        "weight_data": arrays["weight_data"].tobytes(),
        **({"scratch_data": bytes(size)} if holds_scratch else {"scratch_size": struct.pack("<I", size)}),
        "inputs": operands("input"),
        "outputs": operands("output"),
        **dict.fromkeys(extra, bytes(4)),
        "vela_end_stream": b"",
    }
    return b"".join(
        struct.pack("<16sIB11x", name.encode(), len(data), name in external) + data + bytes(-len(data) % 16)
        for name, data in blocks.items()
    )


def pte(*delegates, segments=False, flags="", float_values=0, planned_scratch=False, newer=False):
    """The delegates run in turn, with a sort between them. `float_values` is a float input's size."""

    def tensor(kind, size):
        return {0: np.uint8(5), 1: {0: np.int8(kind), 2: ints(size), 6: {0: np.uint32(1)}}}

    def call(kind, callee, *arguments, **more):
        return {0: np.uint8(kind), 1: {0: np.int32(callee), 1: ints(*arguments), **more.get("fields", {})}}

    calls = [call(1, 0, 0, 1)] if float_values else []
    for number in range(len(delegates)):
        calls += [call(1, 1, 2, 1)] * bool(number)
        calls.append(call(2, number, 1, 2, fields={2: {0: np.uint32(1)}} if planned_scratch else {}))
    specs = [{0: "compile_flags", 1: flags.encode()}]
    plan = {
        0: "forward",
        2: [tensor(_FLOAT, float_values), tensor(_INT8, float_values or 496), tensor(_INT8, 16)],
        3: ints(0 if float_values else 1),
        4: ints(2),
        5: [{2: calls}],
        6: [{0: "quantized_decomposed::quantize_per_tensor"}, {0: "aten::sort"}],
        7: [
            {0: "EthosUBackend", 1: {0: np.int8(segments), 1: np.uint32(number)}, 2: specs}
            for number in range(len(delegates))
        ],
        8: np.array([0, 5 * float_values or 512], np.int64),
    }
    table, tail = [], b""
    for data in (*(delegates if segments else ()), TRAILER):
        tail += bytes(-len(tail) % 128)
        table.append({0: np.uint64(len(tail)), 1: np.uint64(len(data))})
        tail += data
    program = {
        1: [plan],
        2: [{0: b"a constant"}],
        3: [] if segments else [{0: data} for data in delegates],
        4: table,
        5: {0: np.uint32(len(table) - 1), 1: np.array([0], np.uint64)},
        7: [{0: "a name", 1: np.uint32(len(table) - 1)}],
    }
    flat = flatbuffer(program | ({8: "unknown"} if newer else {}), b"ET12")
    size = len(flat) + 32
    base = size + -size % 128
    head = struct.pack(
        "<I4s4sIQQQ", struct.unpack_from("<I", flat)[0] + 32, b"ET12", b"eh00", 32, size, base, len(tail)
    )
    return (head + flat[8:]).ljust(base, b"\0") + tail


def delegates_of(file):
    """Each delegate's blocks by name, found by their own header and with none of our reader."""
    found, position = [], 0
    while (position := file.find(b"vela_bin_stream\0", position)) >= 0:
        assert position % 16 == 0
        found.append({})
        while "vela_end_stream" not in found[-1]:
            name, size = struct.unpack_from("<16sI", file, position)
            found[-1][name.rstrip(b"\0").decode()] = file[position + 32 :][:size]
            position += 32 + size + -size % 16
    return found if file[8:12] == b"eh00" and file.find(b"vela_bin") > _program_size(file) else found[::-1]


def run_delegate(blocks, inputs=None):
    """Its outputs' bytes, as ExecuTorch's runtime gets them: from a scratch that starts as noise."""
    rng = np.random.default_rng(0)
    size = len(blocks.get("scratch_data", b"")) or struct.unpack("<I", blocks["scratch_size"])[0]
    scratch = np.random.default_rng(size).integers(0, 256, size, np.uint8)

    def views(block):
        rows = np.frombuffer(block[4:], np.int32).reshape(struct.unpack_from("<i", block)[0], -1)
        return [scratch[row[-2] :][: row[:-2].prod()] for row in rows]

    for number, view in enumerate(views(blocks["inputs"])):
        view[:] = inputs[number].ravel().view(np.uint8) if inputs else rng.integers(0, 256, len(view))
    payload = unpack_payload(blocks["cmd_data"])
    regions = {
        0: np.frombuffer(blocks["weight_data"], np.uint8),
        1: scratch,
        2: np.zeros(384 << 10, np.uint8),
    }
    simulate(decode(payload.commands, payload.accelerator), payload.accelerator, regions)
    return [view.tobytes() for view in views(blocks["outputs"])]


def _program_size(file):
    return struct.unpack_from("<Q", file, 16)[0]
