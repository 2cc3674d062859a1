"""Folding, repairs, tables, --int-io, and the guards that keep a wrong rewrite out."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from examples.builder import ModelBuilder
from examples.models import keyword_spotter
from farm.spec.options import VelaOptions
from farm.targets import builtin_target
from tests.support.rewrites import (
    FAMILIES,
    U55,
    Sketch,
    assert_exact_on_npu,
    assert_matches_reference,
    built,
    rules_used,
)
from tests.support.zoo import SHARED
from workers.pipeline.execute.reference import run_model
from workers.pipeline.formats.tflite.compiled import ARENA_PLAN, arena_offsets
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Operator, Quantization
from workers.pipeline.legalize import rules
from workers.pipeline.legalize.exactness import simulate
from workers.pipeline.legalize.prepare import compile_prepared
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Rule
from workers.pipeline.repair import judge
from workers.pipeline.repair.settle import settle


def fates(result):
    return [(each.operator, each.where) for each in result.facts.placements]


def on_cpu(result):
    return [each for each in result.facts.placements if each.where == "cpu"]


def shape_of(net, x):
    return net.operator(
        "SHAPE", [x], np.array(x.shape), schema.ShapeOptionsT(schema.TensorType.INT32), dtype="int32"
    )


def with_free_batch(model):
    for tensor in model.main.tensors:
        if not tensor.is_constant and tensor.quantization:
            tensor.signature = (-1, *tensor.shape[1:])
    return write_model(model)


@pytest.mark.parametrize("seed", range(9))
def test_a_free_batch_is_pinned_and_shapes_are_folded(seed):
    net = Sketch(seed)
    x = net.max_pool(net.source(net.image()), stride=1)
    first = [net.parameter([each]) for each in (0, 1, 1)]
    options = schema.StridedSliceOptionsT(shrinkAxisMask=1)
    batch = net.moved("STRIDED_SLICE", [shape_of(net, x), *first], np.array(1), options)
    size = net.moved("PACK", [batch, net.parameter(x.size)], np.array([1, x.size]), schema.PackOptionsT(2))
    flat = net.moved("RESHAPE", [x, size], net.real[x].reshape(1, -1))
    value = net.parameter(net.number(0, 100), x.dtype, x.quantization)
    filled = net.operator("FILL", [size, value], net.real[flat], quantization=x.quantization)
    result = assert_exact_on_npu(with_free_batch(net.model(net.concat([flat, filled], axis=1))), net.target)
    assert [kind for kind, where in fates(result) if where == "folded"] == [
        "SHAPE",
        "STRIDED_SLICE",
        "PACK",
        "FILL",
    ]


def test_a_size_that_depends_on_the_batch_is_worked_out():
    net = ModelBuilder()
    x = net.input((1, 6, 8))
    rows = net.moved("RESHAPE", [x, net.parameter([-1, 8])], net.real[x].reshape(6, 8))
    relu = net.moved("RELU", [rows], net.real[rows])
    model = net.model(net.reshape(relu, (1, 48)))
    rows.shape = relu.shape = (1, 8)
    assert_exact_on_npu(with_free_batch(model))


@pytest.mark.parametrize("target", FAMILIES)
def test_constant_outputs_keep_their_values(target):
    net = ModelBuilder()
    x = net.conv(net.input((1, 4, 5, 3)), 8)
    result = assert_exact_on_npu(net.build(x, shape_of(net, x), net.parameter([7, 8, 9])), target)
    assert fates(result) == [("CONV_2D", "npu"), ("SHAPE", "folded")]


def test_a_shape_that_depends_on_the_data_stays_on_the_cpu():
    net = ModelBuilder()
    x = net.conv(net.input((1, 4, 5, 3)), 8)
    places = net.operator("WHERE", [x], np.zeros((1, 4)), dtype="int64")
    result = built(net.build(x, shape_of(net, places)))
    assert [each.operator for each in on_cpu(result)] == ["WHERE", "SHAPE"]


def test_dead_operators_are_folded_away():
    net = ModelBuilder()
    x = net.input((1, 4, 5, 3))
    net.resize(x, (7, 7), bilinear=True)
    assert fates(built(net.build(net.conv(x, 8)))) == [("RESIZE_BILINEAR", "folded"), ("CONV_2D", "npu")]


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("shape", [(6, 8), (4, 3, 8)])
def test_a_split_may_count_its_first_axis_from_the_end(shape, target):
    net = ModelBuilder()
    halves = net.split(net.unary("RELU", net.input(shape)), 2, -len(shape))
    assert_exact_on_npu(net.build(net.add(*halves)), target, tolerance=1)


def test_an_arg_max_after_a_rewritten_resize_needs_no_repair():
    net = ModelBuilder(dtype="uint8")
    x = net.resize(net.conv(net.input((1, 5, 5, 3)), 21), (65, 65), bilinear=True, align_corners=True)
    options = schema.ArgMaxOptionsT(schema.TensorType.INT32)
    y = net.operator("ARG_MAX", [x, net.parameter(3)], net.real[x].argmax(3), options, dtype="int32")
    facts = built(net.build(y), verify=True).facts
    assert (facts.cpu_ops, facts.repairs, facts.checks.reference.result) == (0, (), "pass")


def test_a_stale_plan_is_dropped():
    model = read_model(keyword_spotter())
    model.metadata[ARENA_PLAN] = np.array([0, 1, 2, 0, 0], "<i4").tobytes()
    result = built(write_model(model), verify=True)
    compiled = read_model(result.artifact)
    assert compiled.main.inputs[0] in arena_offsets(compiled)
    assert ARENA_PLAN in result.facts.notes[0]


@pytest.mark.parametrize("signature", [(-1, 6, 6, 3), (2, 8, 8, 3), (8, 8, 3)])
def test_a_shape_wins_over_its_signature(signature):
    net = ModelBuilder()
    padded = net.pad(net.input((1, 6, 6, 3)), [(0, 0), (1, 1), (1, 1), (0, 0)])
    padded.signature = signature
    assert_exact_on_npu(net.build(net.conv(padded, 8, padding="VALID")))


def test_a_name_that_is_not_utf8_is_no_obstacle():
    model = keyword_spotter().replace(b"softmax_", b"softm\xe9x_")
    assert built(model).facts.placements[-1].name.startswith("softm\ufffdx_")


def two_islands():
    """Their scales are the same, so nothing but their contents tells the tables apart."""
    net = ModelBuilder()
    x = net.conv(net.input((1, 8, 8, 4)), 8)
    unit = Quantization((1 / 128,), (0,))
    waves = [net.quantize(net.unary(kind, net.dequantize(x)), unit) for kind in ("SIN", "COS", "SIN")]
    return net.build(*waves, net.unary("TANH", x))


@pytest.mark.parametrize("target", FAMILIES)
def test_each_island_gets_its_own_table(target):
    result = assert_exact_on_npu(two_islands(), target)
    assert result.facts.checks.reference.result == "pass"


def test_tables_are_patched_whatever_the_options():
    model, target = two_islands(), builtin_target(U55)
    prepared = settle(model, target, VelaOptions()).prepared
    file = compile_prepared(
        prepared, target, VelaOptions(optimise="Size", tensor_allocator="LinearAlloc")
    ).file
    samples = [[np.arange(-128, 128, dtype=np.int8).reshape(1, 8, 8, 4)]]
    assert len(prepared.patches) == 2
    np.testing.assert_array_equal(simulate(file, samples), run_model(model, samples))


def test_a_table_that_is_wrong_in_the_whole_model_is_withdrawn(monkeypatch):
    monkeypatch.setattr(judge, "apply_patches", lambda file, patches: file)
    model = two_islands()
    result = built(model)
    assert "Vela miscompiles" in on_cpu(result)[-1].reason
    assert_matches_reference(model, result)


def test_a_float_cast_of_pixels_becomes_a_table():
    net = ModelBuilder()
    pixels = net.input((1, 6, 6, 3))
    real = net.operator("CAST", [pixels], net.real[pixels] * 128 + 128, dtype="float32")
    pixels.dtype, pixels.quantization = "uint8", None
    assert rules_used(assert_exact_on_npu(net.build(net.conv(net.quantize(real), 8)))) == {
        "function-as-table"
    }


def test_a_function_of_the_position_is_no_table():
    net = ModelBuilder()
    x = net.dequantize(net.conv(net.input((1, 4, 4, 3)), 2))
    y = net.moved("DIV", [x, net.parameter([1, 2], "float32")], net.real[x], schema.DivOptionsT())
    assert rules_used(built(net.build(net.quantize(y)))) == {"float-as-integers"}


def test_a_rewrite_is_dropped_where_the_cpu_is_quicker_and_others_stay():
    net = ModelBuilder()
    x = net.conv(net.input((1, 8, 8, 4)), 8)
    scores, options = net.fully_connected(x, 200), schema.ArgMaxOptionsT(schema.TensorType.INT32)
    best = net.operator("ARG_MAX", [scores, net.parameter(1)], np.zeros(1), options, dtype="int32")
    result = built(net.build(best, net.resize(x, (24, 24), bilinear=True)))
    [arg_max] = on_cpu(result)
    assert "arg-max-in-two-steps was tried, but the model was no faster" in arg_max.reason
    assert rules_used(result) == {"bilinear-as-sums"}


@pytest.mark.parametrize("target", FAMILIES)
def test_a_patch_embedding_takes_a_fifth_of_velas_cycles(target, monkeypatch):
    net = ModelBuilder()
    model = net.build(net.conv(net.input((1, 112, 112, 3)), 32, 8, 8, padding="VALID"))
    ours = built(model, target).facts
    monkeypatch.setattr(rules, "RULES", ())
    assert 5 * ours.cycles < built(model, target).facts.cycles


def test_a_quicker_form_is_not_taken_if_the_model_then_needs_more_sram():
    net = ModelBuilder()
    model = net.build(net.conv(net.input((1, 35, 35, 3)), 16, 7, 4, padding="VALID"))
    assert rules_used(built(model)) == set()
    assert rules_used(built(model, "ethos-u65-256")) == {"long-stride-as-depth"}


@pytest.mark.parametrize(("target", "least"), [(U55, 19), ("ethos-u85-256", 20)])
@pytest.mark.skipif(not SHARED.is_dir(), reason="the patterns are not beside the checkout")
def test_most_patterns_of_exporters_run_wholly_on_the_npu(target, least):
    left = [on_cpu(built(path.read_bytes(), target)) for path in SHARED.glob("operators/cpu_*.tflite")]
    assert left.count([]) >= least
    assert all(each.reason and each.advice for operators in left for each in operators)


def gathering():
    net = Sketch(0)
    x = net.conv(net.input((1, 4, 4, 3)), 8)
    return net, net.gather(x, np.array([1, 2, 5]), 3)


def test_an_inexact_rewrite_is_not_used(monkeypatch):
    def nearly(piece):
        recipe = Recipe(piece.output)
        yield recipe.finish(recipe.take(piece.operator.inputs[0], 3, [1, 2, 4]))

    monkeypatch.setattr(rules, "RULES", (Rule("nearly", nearly),))
    net, y = gathering()
    (placement,) = on_cpu(built(net.build(y)))
    assert placement.reason.endswith("nearly was tried, but its results on the reference kernels differ")


def test_a_rewrite_that_cannot_be_checked_is_not_used():
    net, y = gathering()
    net.model(y).main.operators[-1].version = 99
    (placement,) = on_cpu(built(net.build(y)))
    assert "could not be checked" in placement.reason


def test_rules_work_beside_a_custom_operator():
    net, y = gathering()
    z = net.tensor("z", net.real[y], y.dtype, y.quantization)
    net.append(Operator("CUSTOM", [y], [z], custom_code="Mine", custom_options=b"123"))
    result = built(net.build(z))
    assert fates(result) == [("CONV_2D", "npu"), ("GATHER", "rewritten"), ("CUSTOM(Mine)", "cpu")]
    assert read_model(result.artifact).main.operators[-1].custom_options == b"123"


def test_ignored_operators_are_not_rewritten():
    net, y = gathering()
    (placement,) = on_cpu(built(net.build(y), vela=VelaOptions(ignore_ops=("gather",))))
    assert "--ignore-ops" in placement.reason


@pytest.mark.parametrize("by_rule", [False, True])
@pytest.mark.parametrize("target", FAMILIES)
def test_a_slice_is_not_fused_into_an_operator_that_would_misread_it(target, by_rule):
    net = Sketch(0)
    x = net.input((1, 16, 12, 8))
    part = net.gather(x, np.arange(3, 14), 1) if by_rule else net.slice(x, (0, 3, 0, 0), (1, 14, 12, 8))
    y = net.conv(part, 8, stride=4) if target == "ethos-u85-256" else net.transpose_conv(part, 4)
    assert_exact_on_npu(net.build(y), target)


def test_a_rewrite_that_regor_merges_wrongly_with_its_neighbour_is_kept_apart():
    net = ModelBuilder()
    x = net.slice(net.input((1, 12, 12, 4)), (0, 0, 1, 0), (1, 12, 12, 4), (1, 2, 2, 1))
    result = assert_exact_on_npu(net.build(net.conv(net.transpose_conv(x, 4, stride=3, kernel=5), 4)))
    assert [(each.kind, each.rule) for each in result.facts.repairs] == [("copy", "transpose-conv-by-phases")]


def test_int_io_changes_the_edges_only_when_asked():
    net = ModelBuilder()
    x = net.quantize(net.float_input((1, 6, 6, 3)))
    y = net.conv(x, 8)
    model = net.build(net.dequantize(y))
    assert {each.advice for each in on_cpu(built(model))} == {
        "Build with --int-io, and pass integers to and from the model."
    }

    result = built(model, int_io=True, verify=True)
    source, compiled = read_model(model).main, read_model(result.artifact).main
    edges = [(each.name, each.dtype, each.quantization) for each in compiled.inputs + compiled.outputs]
    assert edges == [
        (source.inputs[0].name, "int8", x.quantization),
        (source.outputs[0].name, "int8", y.quantization),
    ]
    assert fates(result) == [("QUANTIZE", "folded"), ("CONV_2D", "npu"), ("DEQUANTIZE", "folded")]
    assert (
        f"scale {x.quantization.scale:.9g} and zero point {x.quantization.zero_point}"
        in result.facts.notes[0]
    )
    assert result.facts.checks.reference.result == "pass"
