"""A quick part of benchmarks/graphs.py, and tests of its generator and oracle."""

import re
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from examples.builder import ModelBuilder
from tests.support.builds import stock
from tests.support.wide_graphs import wide_graph
from tests.support.wide_graphs.oracle import Oracle
from tests.support.wide_graphs.trial import GOOD, try_model, try_seed
from workers.pipeline.execute.reference import run_model
from workers.pipeline.execute.samples import TensorSpec, random_sample
from workers.pipeline.formats.tflite.read import read_model


@pytest.fixture(scope="module")
def graphs():
    return [wide_graph(seed) for seed in range(600)]


def test_graphs_hold_every_operator_that_vela_takes(graphs, tmp_path):
    subprocess.run([sys.executable, "-m", "ethosu.vela", "--supported-ops-report"], cwd=tmp_path, check=True)
    report = (tmp_path / "SUPPORTED_OPS.md").read_text()
    taken = set(re.findall(r"^\| (\w+) \| \[Generic\]\(\S+-tflite-", report, re.MULTILINE))
    assert len(taken) > 60
    assert taken <= {operator.kind for graph in graphs for operator in read_model(graph).operators()}


def test_graphs_are_valid_and_their_outputs_vary(graphs):
    levels = []
    for graph in graphs:
        main = read_model(graph).main
        [outputs] = run_model(graph, [random_sample([*map(TensorSpec.of, main.inputs)], seed=0)])
        assert [each.shape for each in outputs] == [each.shape for each in main.outputs]
        levels += [len(np.unique(each)) for each in outputs if each.size > 50 and each.dtype != bool]
    assert np.mean(np.less(levels, 8)) < 0.05


def test_the_oracle_allows_rounding_and_no_more():
    def model(dtype, shift):
        net = ModelBuilder(1, dtype)
        y = net.conv(net.input((1, 6, 6, 4)), 8)
        bias = net.model(y).main.operators[-1].inputs[2]
        steps = round(shift * y.quantization.scale / bias.quantization.scale)
        bias.data = (bias.values + steps).tobytes()
        return net.build(y)

    for dtype, shift, agrees in (
        ("int8", 0, True),
        ("int8", 1, False),
        ("uint8", 0.5, True),
        ("uint8", 4, False),
    ):
        oracle, file = Oracle(model(dtype, 0)), stock(model(dtype, shift))
        assert (oracle.output_fault(file) is None) == agrees
        assert (oracle.judge(file)[0] == "right") == agrees


@pytest.mark.parametrize("seed", [*range(100), 1900, 2028, 3029, 3289, 3393, 3413, 3524, 4534, 5124])
def test_a_graph_builds_right_with_no_needless_repair(seed):
    finding = try_seed(seed, tunes=seed % 50 == 0)
    assert finding.result in GOOD, finding.reason


def test_a_stream_that_cannot_be_simulated_is_repaired():
    net = ModelBuilder(dtype="uint8")
    x = net.slice(net.unary("TANH", net.input((1, 9, 24, 6))), (0, 0, 7, 3), (1, 9, 24, 6))
    options = schema.ArgMaxOptionsT(schema.TensorType.INT32)
    y = net.operator("ARG_MAX", [x, net.parameter(2)], net.real[x].argmax(2), options, dtype="int32")
    finding = try_model(net.build(y), "ethos-u85-2048")
    assert (finding.result, len(finding.repairs)) == ("right", 1)
