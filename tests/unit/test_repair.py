"""The search for a build that passes, on faults of Vela's and on faults that the tests make up."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from examples.builder import ModelBuilder
from farm.spec.errors import ModelError
from farm.spec.options import Limits, VelaOptions
from tests.support.rewrites import FAMILIES, U55, assert_matches_reference, built, interface
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Operator, Subgraph
from workers.pipeline.legalize import rules
from workers.pipeline.repair.culprits import isolate
from workers.pipeline.vela import compilation
from workers.pipeline.vela.regor import RegorError


def repairs(result):
    return [(each.kind, each.operator) for each in result.facts.repairs]


def stepped_slices(count=1):
    net = ModelBuilder()
    x = net.conv(net.input((1, 32, 32, 3)), 8)
    for _ in range(count):
        x = net.conv(net.conv(net.slice(x, (0, 0, 0, 0), x.shape, (1, 2, 2, 1)), 8), 8)
    return net.build(x)


def uint8_transpose():
    net = ModelBuilder(dtype="uint8")
    return net.build(net.conv(net.transpose(net.input((1, 4, 5, 3)), (0, 2, 1, 3)), 8))


@pytest.mark.parametrize("target", FAMILIES)
def test_a_copy_keeps_vela_from_merging_operators_wrongly(target):
    model = stepped_slices(3)
    result = built(model, target)
    assert repairs(result) == [("copy", "CONV_2D")] * 3
    assert result.facts.cpu_ops == 0
    assert "because Vela miscompiles STRIDED_SLICE then CONV_2D" in result.facts.notes[0]
    assert "the repairs cost: +" in result.facts.notes[-1]
    assert interface(result.artifact) == interface(model)
    assert_matches_reference(model, result)


def test_a_rule_comes_before_the_cpu(monkeypatch):
    model = uint8_transpose()
    assert repairs(built(model)) == [("rule", "TRANSPOSE")]
    monkeypatch.setattr(rules, "RULES", ())
    result = built(model)
    assert repairs(result) == [("cpu", "TRANSPOSE")]
    assert result.facts.placements[0].reason == "Vela miscompiles this TRANSPOSE"
    assert_matches_reference(model, result, tolerance=1)


@pytest.mark.parametrize("target", FAMILIES)
def test_a_repair_does_not_part_operators_that_vela_takes_only_together(target):
    net = ModelBuilder()
    blocks, x = net.parameter([2, 2]), net.input((1, 6, 8, 4))
    causal = [x, blocks, net.parameter([(4, 0), (4, 0)])]
    y = net.conv(
        net.moved("SPACE_TO_BATCH_ND", causal, net.random.uniform(-1, 1, (4, 5, 6, 4))), 8, padding="VALID"
    )
    uncropped = [y, blocks, net.parameter([(0, 0), (0, 0)])]
    model = net.build(net.moved("BATCH_TO_SPACE_ND", uncropped, np.zeros((1, 6, 8, 8))))
    result = built(model, target)
    assert repairs(result) and not result.facts.cpu_ops
    assert_matches_reference(model, result)


def test_a_repair_holds_under_the_options_that_meet_a_limit():
    model = stepped_slices()
    sram = built(model, vela=VelaOptions(optimise="Size")).facts.footprint.sram_bytes
    result = built(model, limits=Limits(sram=sram, reserve=0))
    assert repairs(result) == [("copy", "CONV_2D")]
    assert_matches_reference(model, result)


def test_a_boolean_output_that_vela_fails_on_comes_from_the_cpu():
    net = ModelBuilder()
    x = net.conv(net.input((1, 4, 5, 3)), 8)
    limit = net.parameter([3], x.dtype, x.quantization)
    model = net.build(net.operator("GREATER", [x, limit], net.real[x] > 0, dtype="bool"))
    result = built(model)
    assert repairs(result) == [("cpu", "GREATER")]
    assert interface(result.artifact) == interface(model)
    assert_matches_reference(model, result)


def test_a_loop_that_vela_fails_on_keeps_its_body_on_the_npu():
    def counter(net):
        return net.tensor("count", np.zeros(1), "int32")

    main, condition, body = ModelBuilder(), ModelBuilder(), ModelBuilder()
    x = main.conv(main.input((1, 4, 5, 3)), 8)
    inner, turns, unused = (
        body.input(x.shape, x.quantization),
        counter(body),
        condition.input(x.shape, x.quantization),
    )
    following = body.operator(
        "ADD", [turns, body.parameter([1])], np.ones(1), schema.AddOptionsT(), dtype="int32"
    )
    pooled, count = body.max_pool(inner, stride=1, padding="SAME"), counter(condition)
    goes_on = condition.operator("LESS", [count, condition.parameter([3])], np.ones(1), dtype="bool")
    y = main.tensor("y", main.real[x], x.dtype, x.quantization)
    main.append(Operator("WHILE", [main.parameter([0]), x], [counter(main), y], schema.WhileOptionsT(1, 2)))
    model = main.model(y)
    model.subgraphs += [
        Subgraph([count, unused], [goes_on], condition.model().main.operators),
        Subgraph([turns, inner], [following, pooled], body.model().main.operators),
    ]
    result = built(write_model(model))
    assert repairs(result) == [("cpu", "LESS")]
    assert ("MAX_POOL_2D", "npu") in [(each.operator, each.where) for each in result.facts.placements]
    assert_matches_reference(write_model(model), result)


@pytest.mark.parametrize("fault", ["refusal", "miscompile"])
def test_a_fault_that_nobody_has_seen_is_traced_to_its_operator(monkeypatch, fault):
    real = compilation.run_regor

    def faulty_regor(file, target, options):
        model = read_model(file)
        for operator in (each for each in model.operators() if each.kind == "MAX_POOL_2D"):
            if fault == "refusal":
                raise RegorError("A new fault.")
            operator.kind = "AVERAGE_POOL_2D"
        return real(write_model(model), target, options)

    monkeypatch.setattr(compilation, "run_regor", faulty_regor)
    net = ModelBuilder()
    x = net.conv(net.conv(net.input((1, 12, 12, 3)), 8), 8)
    model = net.build(net.conv(net.conv(net.max_pool(x), 8), 8))
    result = built(model)
    assert repairs(result) == [("cpu", "MAX_POOL_2D")]
    assert (result.facts.npu_ops, result.facts.cpu_ops) == (4, 1)
    assert_matches_reference(model, result)


def test_a_damaged_operator_is_not_passed_on_to_the_cpu():
    net = ModelBuilder()
    y = net.conv(net.conv(net.input((1, 8, 8, 3)), 8), 8)
    del net.model(y).main.operators[-1].inputs[1:]
    with pytest.raises(ModelError, match="Vela c"):
        built(net.build(y), U55)


@pytest.mark.parametrize("seed", range(20))
def test_isolation_finds_exactly_the_operators_that_a_fault_needs(seed):
    random, net = np.random.default_rng(seed), ModelBuilder()
    x = net.input((1, 2, 2, 2))
    for _ in range(40):
        x = net.max_pool(x, stride=1, padding="SAME")
    model = net.model(x)
    operators = model.main.operators
    culprits = [operators[index] for index in sorted(random.choice(40, 1 + seed % 3, replace=False))]
    hint = operators[random.integers(40)] if seed % 2 else None
    assert isolate(model, hint, lambda part: {*culprits} <= {*part.main.operators}).operators == culprits
