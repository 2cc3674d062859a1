"""The estimate of the runtime's part of the arena, against TensorFlow Lite Micro itself."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from examples.builder import ModelBuilder
from examples.models import keyword_spotter
from tests.support.builds import stock
from tests.support.operator_models import operator_model
from tests.support.zoo import ZOO, needs_zoo
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.reserve import MIN_RESERVE, runtime_bytes
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Model, Operator, Subgraph, Tensor, constant


def assert_starts_within_the_estimate(file):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    model = read_model(file)
    tensors = sum(tensor.nbytes for tensor in model.tensors() if not tensor.is_constant)
    interpreter = runtime.Interpreter.from_bytes(file, arena_size=tensors + runtime_bytes(model))
    assert tuple(interpreter.get_input_details(0)["shape"]) == model.main.inputs[0].shape


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "int8") for name in ("conv_depth_first", "depthwise", "fully_connected", "matmul", "sum")),
        *((name, dtype) for name in ("transpose_conv", "softmax") for dtype in ("int8", "int16")),
    ],
)
def test_a_kernels_buffers_are_allowed_for(name, dtype):
    assert_starts_within_the_estimate(operator_model(name, dtype))


def test_a_wide_mean_and_many_small_tensors_are_allowed_for():
    wide, many = ModelBuilder(), ModelBuilder()
    assert_starts_within_the_estimate(wide.build(wide.mean(wide.input((1, 2, 2, 1280)))))
    assert_starts_within_the_estimate(many.build(*many.split(many.input((1, 1, 1, 64)), 64)))


def test_detection_post_processing_is_allowed_for():
    boxes, classes, detections = 300, 20, 10
    options = dict.fromkeys(("x_scale", "y_scale", "w_scale", "h_scale", "nms_iou_threshold"), 0.5)
    options |= {"max_detections": detections, "max_classes_per_detection": 1, "num_classes": classes}
    inputs = [Tensor("boxes", "float32", (1, boxes, 4)), Tensor("scores", "float32", (1, boxes, classes + 1))]
    outputs = [Tensor(str(index), "float32", (1, detections, 4)) for index in range(4)]
    operator = Operator(
        "CUSTOM",
        [*inputs, constant("anchors", np.ones((boxes, 4), np.float32))],
        outputs,
        custom_code="TFLite_Detection_PostProcess",
        custom_options=bytes(flexbuffers.Dumps(options)),
    )
    assert_starts_within_the_estimate(write_model(Model([Subgraph(inputs, outputs, [operator])])))
    whole = runtime_bytes(Model([Subgraph(inputs, outputs, [operator])]))
    operator.custom_options = b"\xff\x07\x03"
    assert MIN_RESERVE < runtime_bytes(Model([Subgraph(inputs, outputs, [operator])])) < whole


@needs_zoo
@pytest.mark.parametrize("name", ["tflm_keyword_svdf", "tflm_audio_preprocessor", "tflm_mnist_lstm"])
def test_state_and_signal_operators_are_allowed_for(name):
    assert_starts_within_the_estimate((ZOO / f"{name}.tflite").read_bytes())


def test_a_model_wholly_on_the_npu_gets_the_least_reserve():
    assert runtime_bytes(read_model(stock(keyword_spotter()))) == MIN_RESERVE
