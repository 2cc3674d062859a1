"""Patterns that Arm's compilers avoid: the hazard rules, our own streams, and the mending of Vela's."""

import random

import pytest
from msgspec.structs import replace

from examples.builder import ModelBuilder
from tests.support.builds import FAMILIES, PERFORMANCE, SIZE, stock
from tests.support.checks import check_hazards, mend_streams
from tests.support.stream_faults import Patcher, behaviour, outruns_previous_kernel, seed_fault
from tests.support.tuning import Tuner
from tests.unit.test_hazards import assert_fails, stream_hazards
from workers.npu.commands import Dma, Kernel, Upscale, Wait
from workers.npu.mend import mended
from workers.pipeline.ir.parts import Part


def upsampler(kernel=3):
    net = ModelBuilder()
    wide = net.transpose_conv(net.conv(net.input((1, 16, 16, 3)), 32), 32, kernel)
    return net.build(net.conv(wide, 4, stride=2))


def classifier(depth=40):
    net = ModelBuilder(dtype="int16")
    return net.build(net.softmax(net.conv(net.input((1, 4, 4, 8)), depth, 1)))


def test_we_run_a_transposed_convolution_whole():
    kernels = Patcher(Tuner(upsampler()).best("sram").file).kernels
    assert {each.shape.height for each in kernels if each.window.upscale is Upscale.ZEROS} == {32}


def test_a_striped_transposed_convolution_is_a_hazard(monkeypatch):
    monkeypatch.setattr(Part, "quantum", property(lambda part: min(part.rows, 2)))
    candidate = min(Tuner(upsampler()).candidates("sram"), key=lambda each: each.score.cycles)
    assert_fails(candidate.file, "stripe of a transposed convolution")


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("options", [SIZE, PERFORMANCE], ids=["size", "performance"])
def test_velas_transposed_convolutions_raise_no_alarm(target, options):
    for kernel in (2, 3, 4):
        assert check_hazards(stock(upsampler(kernel), target, options)).result == "pass"


def test_a_dma_wait_may_leave_none_running_on_u55():
    assert "DMA_WAIT 1, which Arm's streams never use" in stream_hazards([Wait(0, True, 1)])[0]
    patcher = Patcher(stock("resnet"))
    faulty = patcher.with_command(patcher.commands("OP_DMA_WAIT")[0][0], "OP_DMA_WAIT", 1)
    assert Patcher(mend_streams(faulty)[0]).stream.payload == patcher.stream.payload


@pytest.mark.parametrize("depth", [12, 40])
def test_reduce_sum_reads_nhwc_on_two_cores(depth):
    file = stock(classifier(depth), "ethos-u65-512")
    assert_fails(file, "REDUCE_SUM over NHCWB16")
    repaired, notes = mend_streams(file)
    assert "to NHWC" in notes[0]
    assert check_hazards(repaired).result == "pass"
    assert behaviour(repaired) == behaviour(file)
    Tuner(classifier(depth), "ethos-u65-512").best("sram")


@pytest.mark.parametrize("target", FAMILIES)
def test_a_sound_file_keeps_its_bytes(target):
    file = stock("segmenter", target)
    assert mend_streams(file) == (file, [])


@pytest.mark.parametrize("target", FAMILIES)
def test_dropped_waits_are_put_back(target):
    file = faulty = stock("resnet", target)
    for offset, _, _ in Patcher(file).commands("OP_DMA_WAIT", "OP_KERNEL_WAIT"):
        faulty = Patcher(faulty).without_wait(offset)
    repaired, notes = mend_streams(faulty)
    assert "waits" in notes[0]
    assert check_hazards(repaired).result == "pass"
    assert behaviour(repaired, late=Dma) == behaviour(repaired, late=Kernel) == behaviour(file)


@pytest.mark.parametrize("target", FAMILIES)
def test_a_blockdep_is_lowered_and_nothing_else_changes(target):
    chance, file = random.Random(0), stock("resnet", target, SIZE)
    faulty = next(filter(outruns_previous_kernel, (seed_fault(file, "blockdep", chance) for _ in range(20))))
    repaired = mend_streams(faulty)[0]
    assert not outruns_previous_kernel(repaired)
    for sound, before, after in zip(
        *(Patcher(each).kernels for each in (file, faulty, repaired)), strict=True
    ):
        assert sound.blockdep <= after.blockdep <= before.blockdep
        assert replace(after, offset=0, operands_sent=0) == replace(
            sound, offset=0, operands_sent=0, blockdep=after.blockdep
        )


def test_velas_blockdep_after_a_concatenation_is_mended_on_u85():
    net = ModelBuilder()
    image = net.input((1, 14, 16, 2))
    patcher = Patcher(stock(net.build(net.conv(net.concat([image, image], 1), 3, 1, 2)), "ethos-u85-256"))
    assert_fails(patcher.file, "BLOCKDEP")
    _, notes = mended(patcher.stream.payload.commands, patcher.accelerator)
    assert notes == ["Lowered the BLOCKDEP of 1 kernel, which could have read values not yet written."]
    assert check_hazards(mend_streams(patcher.file)[0]).result == "pass"
