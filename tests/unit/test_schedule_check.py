import random

import pytest

from tests.support.builds import FAMILIES, PERFORMANCE, SIZE, edited, lowering, stock
from tests.support.checks import check_hazards, check_schedule
from tests.support.stream_faults import Patcher, behaviour, seed_fault
from workers.pipeline.formats.images import read_image
from workers.pipeline.verify.schedule import Origin


def own_origins(file):
    return [Origin(number, 0, 0) for number in range(len(read_image(file).kernels))]


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("name", ["mobilenet", "segmenter"])
def test_velas_schedules_equal_its_lowering(name, target):
    for options in (SIZE, PERFORMANCE):
        check = check_schedule(lowering(name, target), stock(name, target, options))
        assert check.result == "pass", check.reason


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("kind", ["weight", "bias", "scale", "address", "padding"])
def test_every_fault_that_changes_a_tensor_is_caught(kind, target):
    file, chance = stock("resnet", target, SIZE), random.Random(1)
    faulty = [seed_fault(file, kind, chance) for _ in range(3)]
    harmful = [each for each in faulty if behaviour(each) != behaviour(file)]
    assert harmful
    for each in harmful:
        assert "fail" in (check_schedule(lowering("resnet", target), each).result, check_hazards(each).result)


def test_a_kernel_that_leaves_what_is_modelled_differs():
    patcher = Patcher(lowering("resnet"))
    shift = next(kernel for kernel in reversed(patcher.kernels) if kernel.mode == "SHR")
    offset, name, _ = max(each for each in patcher.commands("IFM2_BASE0") if each[0] < shift.offset)
    check = check_schedule(lowering("resnet"), patcher.with_command(offset, name, shift.ifm.bases[0]))
    assert check.result == "fail"
    assert "does not model" in check.reason


def test_a_change_too_small_for_the_inputs_to_show_is_caught():
    file = lowering("autoencoder")
    patcher = Patcher(file)
    kernel = patcher.kernels[1]
    faulty = patcher.with_flipped_bit(kernel, kernel.scales[0], byte=5, bit=0)
    assert behaviour(faulty) == behaviour(file)
    for origins in (own_origins(file), None):
        assert "kernel 1 has other weights, biases or scales" in check_schedule(file, faulty, origins).reason


def test_origins_must_be_true_and_complete():
    file = lowering("resnet")
    origins = own_origins(file)
    assert check_schedule(file, file, origins).result == "pass"
    assert (
        "kernel 2 computes other"
        in check_schedule(file, file, [*origins[:2], Origin(2, 1, 0), *origins[3:]]).reason
    )
    assert "origins for" in check_schedule(file, file, origins[1:]).reason
    patcher = Patcher(file)
    stopped_early = patcher.with_command(patcher.kernels[-1].offset, "OP_STOP")
    assert "nothing computes part of" in check_schedule(file, stopped_early, origins[:-1]).reason


def with_resize(file, change):
    return edited(file, lambda model, offsets: change(model.main.operators[1], offsets))


def test_a_cpu_operator_need_not_be_runnable():
    def make_custom(operator, _):
        operator.kind, operator.custom_code, operator.options = "CUSTOM", "Unknown", None

    files = [with_resize(each, make_custom) for each in (lowering("segmenter"), stock("segmenter"))]
    assert check_schedule(*files).result == "pass"


def test_what_a_cpu_operator_reads_is_compared():
    def move_input(operator, offsets):
        offsets[operator.inputs[0]] += 16

    def change_option(operator, _):
        operator.options.alignCorners = False

    for change in (move_input, change_option):
        check = check_schedule(lowering("segmenter"), with_resize(stock("segmenter"), change))
        assert "RESIZE_BILINEAR's input" in check.reason


def test_a_lowering_that_cannot_run_blames_no_candidate():
    patcher = Patcher(lowering("resnet"))
    broken = patcher.with_command(patcher.commands("OFM_BASE0")[0][0], "OFM_BASE0", 1 << 24)
    assert check_schedule(broken, stock("resnet")).result == "skipped"
