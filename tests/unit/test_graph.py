"""Reading, writing and admitting model files."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from examples.builder import ModelBuilder
from examples.models import EXAMPLES, keyword_spotter
from farm.spec.errors import ModelError
from farm.spec.options import VelaOptions
from farm.spec.partition import MAX_MODEL_BYTES
from farm.targets import builtin_target
from tests.support.rewrites import U55, built
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.compiled import (
    arena_offsets,
    npu_operators,
    set_arena_offsets,
)
from workers.pipeline.formats.tflite.read import MAX_OPERATORS, read_model
from workers.pipeline.formats.tflite.source import load_source
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Operator
from workers.pipeline.vela.regor import run_regor

KWS = keyword_spotter()


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_file_survives_a_round_trip_with_its_buffers_aligned(name):
    file = EXAMPLES[name]()
    assert write_model(read_model(file)) == file
    start = np.frombuffer(file, np.uint8).ctypes.data
    buffers = schema.ModelT.InitFromPackedBuf(file).buffers[1:]
    assert {(buffer.data.ctypes.data - start) % 16 for buffer in buffers} == {0}


def test_the_reader_agrees_with_the_generated_one():
    theirs, ours = schema.ModelT.InitFromPackedBuf(KWS), read_model(KWS).main
    for tensor, other in zip(ours.tensors, theirs.subgraphs[0].tensors, strict=True):
        assert (tensor.name, list(tensor.shape)) == (other.name.decode(), list(other.shape))
        if tensor.quantization:
            assert tensor.quantization.scales == tuple(other.quantization.scale)
            assert tensor.quantization.axis == other.quantization.quantizedDimension
        if tensor.is_constant:
            assert bytes(tensor.data) == theirs.buffers[other.buffer].data.tobytes()


@pytest.mark.parametrize("name", [U55, "ethos-u65-256"])
def test_a_footprint_is_what_regor_allocated(name):
    target = builtin_target(name)
    output = run_regor(KWS, target, VelaOptions())
    peaks = {}
    for _, end, memory, *_ in output.tables["tensors"]:
        peaks[memory] = max(peaks.get(memory, 0), int(end, 16))
    found, (npu,) = read_image(output.file).footprint(target), npu_operators(read_model(output.file))
    assert found.sram_bytes == peaks["Sram"]
    assert found.fast_scratch_bytes == (peaks["Sram"] if target.has_dedicated_cache else 0)
    assert found.flash_bytes == npu.payload.nbytes + npu.constants.nbytes


def test_a_tensor_left_to_the_runtime_adds_to_the_arena():
    target = builtin_target(U55)
    file = run_regor(KWS, target, VelaOptions()).file
    model = read_model(file)
    offsets = arena_offsets(model)
    del offsets[model.main.inputs[0]]
    set_arena_offsets(model, offsets)
    assert (
        read_image(write_model(model)).footprint(target).arena_bytes
        == read_image(file).footprint(target).arena_bytes + 490
    )


def edited(edit):
    model = read_model(KWS)
    edit(model.main)
    return write_model(model)


def float_model(weights):
    net = ModelBuilder()
    operands = [net.float_input((1, 8)), net.parameter(np.ones((4, 8)), weights)]
    return net.build(net.moved("FULLY_CONNECTED", operands, np.ones((1, 4)), schema.FullyConnectedOptionsT()))


def as_edge_tpu(graph):
    graph.operators = [Operator("CUSTOM", graph.inputs, graph.outputs, custom_code="edgetpu-custom-op")]


def all_on_cpu():
    net = ModelBuilder()
    x = net.input((1, 5, 5, 4))
    return net.build(net.operator("L2_NORMALIZATION", [x], net.real[x]))


def float_behind_integer_edges():
    net = ModelBuilder()
    operands = [net.dequantize(net.input((1, 8))), net.parameter(np.ones((4, 8)), "float32")]
    y = net.moved("FULLY_CONNECTED", operands, np.ones((1, 4)), schema.FullyConnectedOptionsT())
    return net.build(net.quantize(y))


REFUSALS = {
    "empty": lambda: b"",
    "Git LFS pointer": lambda: b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\r\noid sha256:0\r\n",
    "ONNX": lambda: b"\x08\x07\x12\x07pytorch",
    "Keras": lambda: b"\x89HDF\r\n\x1a\n",
    "zip archive": lambda: b"PK\x03\x04" + bytes(40),
    "web page": lambda: b"\n\n<!DOCTYPE html>",
    "not a TFLite model": lambda: b"hello",
    "truncated": lambda: KWS[: len(KWS) // 2],
    "size limit": lambda: bytes(MAX_MODEL_BYTES + 1),
    "not quantised": lambda: float_model("float32"),
    "computes in float": float_behind_integer_edges,
    "dynamic-range": lambda: float_model("int8"),
    "already compiled by Vela": lambda: built(KWS).artifact,
    "Edge TPU": lambda: edited(as_edge_tpu),
    "dynamic shape": lambda: edited(lambda graph: setattr(graph.inputs[0], "signature", (1, -1, 10, 1))),
    "limit is 1 GiB": lambda: edited(
        lambda graph: setattr(graph.inputs[0], "shape", (1, 1 << 16, 1 << 16, 1))
    ),
    "needs 2,560 bytes and has 1": lambda: edited(
        lambda graph: setattr(graph.operators[0].inputs[1], "data", b"x")
    ),
    "before it is computed": lambda: edited(lambda graph: graph.operators.reverse()),
    "Nothing in this model would run on the NPU. L2_NORMALIZATION": all_on_cpu,
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_says_what_the_file_is(message):
    with pytest.raises(ModelError, match=message):
        built(REFUSALS[message]())


def test_weights_that_are_not_in_the_file_are_refused():
    model = read_model(KWS)
    model.main.operators[0].inputs[1].data = None
    with pytest.raises(ModelError, match="values are not in the file"):
        load_source(write_model(model))


def test_too_many_operators_are_refused_before_they_are_read(monkeypatch):
    assert len(read_model(KWS).main.operators) < MAX_OPERATORS
    monkeypatch.setattr("workers.pipeline.formats.tflite.read.MAX_OPERATORS", 5)
    with pytest.raises(ModelError, match="13 operators; the limit is 5"):
        read_model(KWS)


def test_a_damaged_file_is_read_or_refused_and_nothing_else():
    net = ModelBuilder()
    file = net.build(net.softmax(net.fully_connected(net.conv(net.input((1, 3, 3, 1)), 2), 2)))
    random, refused = np.random.default_rng(0), 0
    for _ in range(2000):
        damaged = np.frombuffer(file, np.uint8).copy()
        damaged[random.integers(8, len(file), 3)] = random.integers(0, 256, 3)
        try:
            load_source(damaged.tobytes())
        except ModelError:
            refused += 1
    assert 0 < refused < 2000
