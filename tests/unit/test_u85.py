"""Ethos-U85: its hazard rules, and its Family against Vela's streams and against those rules."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.builds import SIZE, stock
from tests.support.operator_models import operator_model
from tests.support.reemission import operations_of
from tests.support.stream_faults import Patcher, resent_registers, seed_fault
from tests.unit.test_emitter import round_trip
from tests.unit.test_hazards import assert_fails, stream_hazards
from workers.npu.accelerators import ACCELERATORS, Shape
from workers.npu.commands import Dma, DmaIndex, DmaSide, Kind, Span, Wait, chains
from workers.npu.families import family_of
from workers.npu.hazards.u85 import block_faults
from workers.npu.workload import Block

SIZES = [name for name, each in ACCELERATORS.items() if each.family == "u85"]
U85 = ACCELERATORS["ethos-u85-256"]
OPERATORS = (
    *("conv_sparse", "conv_nine_values", "transpose_conv", "depthwise_wide_stride", "average_pool_padded"),
    *("sub_from_scalar", "sub_broadcast", "leaky_relu", "tanh", "softmax", "chain", "argmax", "select"),
    *("resize_bilinear", "gather", "gather_long_indices", "reverse_channels", "transpose_words", "matmul"),
)


def built(name, target="ethos-u85-256"):
    return Patcher(stock(operator_model(name, "int8"), target))


@pytest.mark.parametrize("target", ["ethos-u85-128", "ethos-u85-1024"])
@pytest.mark.parametrize("name", OPERATORS)
def test_every_kind_of_operation_is_emitted_as_vela_does(name, target):
    patcher = built(name, target)
    work = [each for each in patcher.stream.commands if not isinstance(each, Wait)]
    ours, velas = (
        [(each.waits, each.writes) for each in operations_of(words, patcher.accelerator)]
        for words in (family_of(patcher.accelerator).emit(work), patcher.stream.payload.commands)
    )
    assert ours == velas


@pytest.mark.parametrize("counts", [(1, 1), (1, 5), (3, 5)])
def test_an_indexed_dma_survives_a_round_trip(counts):
    planes, runs = counts
    source = DmaSide(1, 64, (400 * (planes > 1), 8), indexed=True)
    destination = DmaSide(2, 16, (96 * (planes > 1), 16 * (runs > 1)))
    dma = Dma(0, source, destination, 8, counts, DmaIndex(0, 32, 24 * (planes > 1), 49))
    assert [replace(each, offset=0) for each in round_trip([dma], U85)] == [dma]


@pytest.mark.parametrize("target", SIZES)
def test_a_huge_block_is_a_hazard(target):
    assert_fails(seed_fault(stock("resnet", target, SIZE), "block", random.Random(0)), "accumulator buffer")


@pytest.mark.parametrize("target", SIZES)
def test_the_family_and_the_hazard_check_agree_on_blocks(target):
    """All of the family's pass, also cut down to a stripe. A convolution's next wider one does not."""
    accelerator, chance, refused = ACCELERATORS[target], random.Random(0), 0
    family = family_of(accelerator)
    for head, *rest in chains(Patcher(stock("mobilenet", target)).kernels + built("softmax", target).kernels):
        layer = family.workload([head, *rest])
        blocks = {Shape(*each) for each in np.array(family.valid_blocks(layer)).T.tolist()}
        for block in chance.sample(sorted(blocks), min(len(blocks), 30)):
            for rows in (layer.height, chance.randint(1, 4)):
                clipped = Shape(*map(int, family.clipped(Block(*block), rows, layer)))
                assert not list(block_faults(family.with_block(head, clipped), accelerator))
            wider = [
                each.width for each in blocks if each.width > block.width and each.height == block.height
            ]
            if (
                head.kind is Kind.CONV
                and wider
                and (next_up := block._replace(width=min(wider))) not in blocks
            ):
                refused += 1
                assert "needs" in next(block_faults(family.with_block(head, next_up), accelerator))
    assert refused or accelerator.macs > 512  # the larger parts hold these small layers whole


def test_a_stripe_of_one_row_takes_the_micro_block_of_one_row():
    convolution = next(each for each in Patcher(stock("resnet", U85.name)).kernels if each.kind is Kind.CONV)
    family = family_of(U85)
    assert family.with_block(convolution, Shape(1, 32, 16)).micro_block == (1, 4, 8)
    assert family.with_block(convolution, Shape(2, 6, 16)).micro_block == (2, 2, 8)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("depthwise", {"micro_block": Shape(2, 2, 8), "block": Shape(2, 2, 16)}, "does not serve its kind"),
        (
            "conv_part_kernel",
            {"micro_block": Shape(2, 2, 8), "block": Shape(3, 2, 16)},
            "no multiple of the micro",
        ),
        ("depthwise", {"block": Shape(2, 2, 8)}, "no multiple of 16"),
        ("depthwise", {"scales": (Span(0, 0, 192),)}, "not padded to 32 channels"),
        ("add", {"block": Shape(2, 128, 32)}, "output buffer"),
        ("resize_bilinear", {"block": Shape(1, 64, 16)}, "chaining buffer"),
        ("reverse_channels", {"block": Shape(2, 2, 32)}, "reversed output cannot take"),
    ],
)
def test_an_illegal_block_is_named(name, changes, words):
    kernel = replace(built(name).kernels[0], **changes)
    assert any(words in fault for fault in block_faults(kernel, U85))


def test_every_register_that_vela_sends_again_around_a_chain_is_needed():
    patcher = Patcher(stock("resnet", U85.name))
    resent = resent_registers(patcher)
    assert len(resent) > 20
    for offset, name in resent:
        assert_fails(patcher.without_command(offset, name), "not sent again")


def test_a_chain_shares_one_block_and_holds_no_dma():
    head, member, *_ = next(chain for chain in chains(built("chain").kernels) if len(chain) > 1)
    other = replace(member, block=member.block._replace(height=2 * member.block.height))
    assert any("another block" in each for each in stream_hazards([head, other], U85))
    interrupted = [head, Dma(0, DmaSide(0, 0), DmaSide(1, 1 << 19), 16), member]
    assert any("inside a chain" in each for each in stream_hazards(interrupted, U85))
    with pytest.raises(ValueError, match="inside a chain"):
        family_of(U85).emit(interrupted)
