"""Single rows that are folded or stood upright, and scratch tensors that are taken apart."""

import random

import pytest
from ai_edge_litert import schema_py_generated as schema
from msgspec.structs import replace

from examples.builder import ModelBuilder
from tests.support.tuning import Tuner, best_of_each_rewrite
from workers.pipeline.ir import folds
from workers.pipeline.ir.folds import UPRIGHT

TARGETS = ["ethos-u55-128", "ethos-u55-256", "ethos-u55-32", "ethos-u65-512"]


def pointwise(seed):
    """Rows end to end, with operands that repeat along the row and along the channels."""
    chance = random.Random(seed)
    net = ModelBuilder(seed, chance.choice(["int8", "int16"]))
    unit, depth = chance.choice([6, 8, 10]), chance.choice([24, 40, 48])
    rows = [net.conv(net.input((1, 1, unit * chance.randint(3, 9), 4)), depth, 1) for _ in range(2)]
    x = net.concat(rows, 2)
    x = net.add(net.mul(x, net.conv(x, 1, 1)), net.input((1, 1, 1, depth)))
    return net.build(net.conv(x, 3, 1))


def one_dimensional(seed):
    chance = random.Random(seed)
    net = ModelBuilder(seed, chance.choice(["int8", "int16"]))
    x = net.input((1, 1, chance.randint(80, 120), 3))
    x = net.conv(x, 40, (1, chance.randint(2, 11)), (1, chance.randint(1, 2)))
    x = net.depthwise(x, (1, chance.randint(2, 5)), padding=chance.choice(["SAME", "VALID"]))
    pool = chance.choice([net.max_pool, net.average_pool])
    return net.build(net.conv(pool(x, (1, 3), (1, 2), padding="SAME"), 4, (1, 3)))


@pytest.mark.parametrize("seed", range(8))
def test_a_folded_row_passes_every_check(seed):
    tuner = Tuner(pointwise(seed), TARGETS[seed % 4])
    assert sum(part.rows > 1 for part in tuner.pricer.program.parts()) >= 4
    tuner.best("sram")


def test_folding_saves_memory(monkeypatch):
    smallest = Tuner(pointwise(0)).best("sram").score.footprint.arena_bytes
    monkeypatch.setattr(folds, "_WIDTHS", ())
    assert smallest < Tuner(pointwise(0)).best("sram").score.footprint.arena_bytes


@pytest.mark.parametrize("seed", range(8))
def test_upright_layers_pass_every_check_in_less_memory(seed):
    found = best_of_each_rewrite(one_dimensional(seed), TARGETS[seed % 4], "sram")
    assert [fault for _, fault in found.values()] == [None, None]
    if "u55" in TARGETS[seed % 4]:
        assert found[UPRIGHT][0].footprint.sram_bytes < found[""][0].footprint.sram_bytes


def test_a_wrong_fold_fails_the_schedule_check(monkeypatch):
    view = folds._folded_view

    def with_one_row_for_all(*arguments):
        right = view(*arguments)
        return right if right.bricked else replace(right, stride_y=right.stride_x)

    monkeypatch.setattr(folds, "_folded_view", with_one_row_for_all)
    with pytest.raises(AssertionError, match=r"other values|never written|overlap"):
        Tuner(pointwise(0)).best("sram")


@pytest.mark.parametrize("columns", [8, 30])
def test_a_matrix_product_never_holds_all_of_its_terms(columns):
    net = ModelBuilder()
    a, b = net.input((1, 4, 16, 24)), net.input((1, 4, columns, 24))
    real = net.real[a] @ net.real[b].swapaxes(2, 3)
    product = net.operator("BATCH_MATMUL", [a, b], real, schema.BatchMatMulOptionsT(adjY=True))
    terms = 4 * a.size
    edges = a.size + b.size + product.size
    assert Tuner(net.build(product)).best("sram").score.footprint.arena_bytes < edges + terms // 2
