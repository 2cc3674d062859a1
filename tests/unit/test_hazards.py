import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from examples.builder import ModelBuilder
from farm.spec.options import VelaOptions
from tests.support.builds import FAMILIES, PERFORMANCE, SIZE, edited, lowering, stock
from tests.support.checks import check_hazards, overwrites_input
from tests.support.stream_faults import Patcher, addresses, behaviour, outruns_previous_kernel, seed_fault
from workers.npu.accelerators import ACCELERATORS, Shape
from workers.npu.commands import Dma, DmaSide, FeatureMap, Kernel, Storage, Wait
from workers.npu.families import family_of
from workers.npu.hazards.access import Patch, map_accesses, overlap, patch_accesses
from workers.npu.hazards.check import find_hazards
from workers.npu.hazards.memory import DEFINED
from workers.npu.payload import pack_payload
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.compiled import ARENA_PLAN, npu_operators
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Operator

U55 = ACCELERATORS["ethos-u55-128"]


@st.composite
def feature_maps(draw):
    def number(low, high):
        return draw(st.integers(low, high))

    shape = Shape(number(1, 5), number(1, 4), number(1, 40))
    bases = tuple(2000 + number(0, 300) for _ in range(4))
    tiling = number(1, 5), number(1, 5), number(1, 4)
    strides = number(-200, 200), number(-70, 70), number(16, 100)
    element = draw(st.sampled_from((1, 2, 4))), True, draw(st.booleans()), 0
    return FeatureMap(bases, shape, Storage.MEMORY, 1, *tiling, *strides, *element)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(feature_maps(), feature_maps(), st.tuples(*[st.integers(0, 20)] * 2, *[st.integers(-1, 3)] * 2))
def test_accesses_are_exact_to_the_byte(first, second, corner):
    front, depth, top, left = corner
    painted = np.zeros(5000, np.uint8)
    for access in patch_accesses(first, Patch(top, left, front, Shape(3, 2, depth))):
        access.view(painted).fill(1)
    inside = addresses(first)[max(top, 0) : top + 3, max(left, 0) : left + 2, front : front + depth]
    assert np.flatnonzero(painted).tolist() == np.unique(inside).tolist()
    assert (
        overlap(map_accesses(first), map_accesses(second))
        == np.isin(addresses(first), addresses(second)).any()
    )


@pytest.mark.parametrize("target", ACCELERATORS)
@pytest.mark.parametrize("options", [SIZE, PERFORMANCE], ids=["size", "performance"])
def test_stock_builds_have_no_hazards(target, options):
    for name in ("mobilenet", "segmenter"):
        check = check_hazards(stock(name, target, options), target)
        assert check.result == "pass", check.reason


def assert_fails(file, words, **options):
    check = check_hazards(file, **options)
    assert check.result == "fail"
    assert words in check.reason


@pytest.mark.parametrize("target", FAMILIES)
def test_every_dropped_dma_wait_is_found(target):
    patcher = Patcher(stock("resnet", target))
    waits = patcher.commands("OP_DMA_WAIT")
    assert waits
    for offset, _, _ in waits:
        assert_fails(patcher.without_wait(offset), "no DMA_WAIT")


def test_a_dropped_wait_is_invisible_in_order_but_real():
    file = stock("resnet")
    patcher = Patcher(file)
    faulty = patcher.without_wait(patcher.commands("OP_DMA_WAIT")[0][0])
    assert behaviour(file, late=Dma) == behaviour(faulty) == behaviour(file) != behaviour(faulty, late=Dma)


def test_a_dropped_kernel_wait_is_found_wherever_it_matters():
    file = stock("keyword_spotter")
    patcher, sound = Patcher(file), behaviour(file)
    faulty = [patcher.without_wait(offset) for offset, _, _ in patcher.commands("OP_KERNEL_WAIT")]
    harmful = [each for each in faulty if behaviour(each, late=Kernel) != sound]
    assert harmful
    for each in harmful:
        assert_fails(each, "no KERNEL_WAIT")


def stream_hazards(commands, accelerator=U55):
    constants = np.frombuffer(bytes(1 << 20), np.uint8)
    return list(
        find_hazards(
            commands, accelerator, {0: constants} | {n: np.full(1 << 20, DEFINED, np.uint8) for n in (1, 2)}
        )
    )


def test_no_depth_is_assumed_for_the_dma_queue():
    loads = [Dma(0, DmaSide(0, 0), DmaSide(1, 16 * slot), 16) for slot in range(6)]
    use_first = Dma(0, DmaSide(1, 0), DmaSide(1, 512), 16)
    assert "shares bytes with DMA 0" in stream_hazards([*loads, use_first])[0]
    waited, u85 = [*loads[:4], Wait(0, True, 3)], ACCELERATORS["ethos-u85-256"]
    assert "shares bytes with DMA 1" in stream_hazards([*waited, replace(use_first, length=32)], u85)[0]
    assert not stream_hazards([*waited, use_first], u85)


@pytest.mark.parametrize("target", FAMILIES)
def test_blockdep_agrees_with_a_comparison_of_single_addresses(target):
    chance = random.Random(0)
    faulty = [seed_fault(stock("resnet", target, SIZE), "blockdep", chance) for _ in range(12)]
    expected = [outruns_previous_kernel(each) for each in faulty]
    assert any(expected)
    assert ["BLOCKDEP" in check_hazards(each).reason for each in faulty] == expected


@pytest.mark.parametrize(
    ("register", "value", "words"),
    [
        ("IFM_IB_END", 3, "overflows SHRAM: the input blocks"),
        ("AB_START", 21, "overflows SHRAM: the accumulators"),
        ("OFM_BLK_HEIGHT", 31, "overflows SHRAM"),
        ("OFM_BLK_WIDTH", 2, "no multiple of the micro-block"),
        ("OFM_BLK_DEPTH", 7, "no multiple of 16"),
        ("OFM_BASE0", 1 << 24, "of region 1, which holds only"),
        ("OFM_BASE0", 4104, "OFM whose address or strides are not aligned"),
        ("OFM_BASE0", 16, "overwrites its own input"),
        ("OFM_REGION", 0, "which holds constants"),
        ("IFM_REGION", 5, "region 5, which the file does not provide"),
        ("IFM_BASE0", 40_000, "nothing has written"),
        ("WEIGHT_BASE", 8, "weights or scales that are not aligned"),
    ],
)
def test_a_wrong_register_is_named(register, value, words):
    patcher = Patcher(lowering("resnet"))
    assert_fails(patcher.with_command(patcher.commands(register)[0][0], register, value), words)


def test_a_misaligned_dma_is_found_on_u55_only():
    copy = Dma(0, DmaSide(0, 8), DmaSide(1, 0), 16)
    assert "not aligned" in stream_hazards([copy])[0]
    assert not stream_hazards([copy], ACCELERATORS["ethos-u65-256"])


def test_an_elementwise_kernel_may_overlap_its_input_only_exactly():
    add = next(kernel for kernel in Patcher(lowering("resnet")).kernels if kernel.mode == "ADD")
    assert not stream_hazards([replace(add, ofm=add.ifm)])
    shifted = replace(add.ifm, bases=(add.ifm.bases[0] + 16, 0, 0, 0))
    assert "overwrites its own input" in stream_hazards([replace(add, ofm=shifted)])[0]


def test_a_rolling_buffer_must_be_bricked():
    kernel = Patcher(lowering("resnet")).kernels[0]
    ring = replace(kernel.ifm, bases=(900_000, 0, 800_000, 0), height0=4, height1=4)
    assert "rolling buffer that is not NHCWB16" in stream_hazards([replace(kernel, ifm=ring)])[0]


def test_a_kernel_without_a_table_destroys_the_tables_of_a_small_part():
    net = ModelBuilder()
    patcher = Patcher(
        stock(net.build(net.conv(net.unary("TANH", net.input((1, 8, 8, 8))), 8)), "ethos-u55-32")
    )
    with_table, without = patcher.kernels
    commands = [*patcher.stream.commands, with_table]
    assert (
        "table memory, some of which nothing has written" in stream_hazards(commands, patcher.accelerator)[0]
    )
    commands = [replace(each, blockdep=1) if each is without else each for each in patcher.stream.commands]
    assert "allows at most 0" in stream_hazards(commands, patcher.accelerator)[0]


def test_a_stream_for_another_accelerator_is_refused():
    assert_fails(
        stock("resnet"), "built for ethos-u55-128, not for ethos-u55-256", accelerator="ethos-u55-256"
    )


def test_a_stale_allocation_is_refused():
    model = read_model(stock("resnet"))
    model.metadata[ARENA_PLAN] += bytes(8)
    assert_fails(write_model(model), "stale plan")


def test_tensors_of_a_cpu_operator_may_not_overlap():
    def alias(model, offsets):
        resize = next(each for each in model.operators() if each.kind == "RESIZE_BILINEAR")
        offsets[resize.outputs[0]] = offsets[resize.inputs[0]]

    assert_fails(edited(stock("segmenter"), alias), "CPU operator RESIZE_BILINEAR (number 1) overwrites")


def test_the_driver_needs_aligned_operands():
    def nudge(model, offsets):
        offsets[model.main.inputs[0]] += 4

    assert_fails(edited(stock("resnet"), nudge), "an offset that the driver refuses")


def test_operands_must_be_where_the_stream_has_them():
    def move_output(model, offsets):
        offsets[model.main.outputs[0]] = npu_operators(model)[0].scratch.nbytes

    assert_fails(edited(stock("resnet"), move_output), "leaves part of its output")
    assert_fails(
        edited(stock("resnet"), lambda model, offsets: offsets.pop(model.main.inputs[0])), "cannot reach"
    )


def test_constants_must_be_aligned_in_the_file():
    file = stock("resnet")
    root = int.from_bytes(file[:4], "little") + 8
    assert_fails(
        root.to_bytes(4, "little") + file[4:8] + bytes(8) + file[8:], "in the file that is not aligned"
    )


def test_separate_io_regions_are_understood():
    options = VelaOptions(cop_format="COP2", separate_io_regions=True)
    assert check_hazards(stock("segmenter", options=options)).result == "pass"


def test_an_overwritten_input_is_a_hazard_only_on_request():
    assert overwrites_input(stock("resnet"))
    assert_fails(stock("resnet"), "overwrites 'input_0', which is still needed", keep_input=True)
    assert not overwrites_input(lowering("resnet"))
    assert check_hazards(lowering("resnet"), keep_input=True).result == "pass"


@pytest.mark.parametrize(("second_half", "result"), [(4, "pass"), (3, "fail")])
def test_a_later_stream_may_fill_only_the_gaps_of_an_output_that_it_does_not_list(second_half, result):
    """As Vela 3 compiles a concatenation. With its second half a row early, the first is overwritten."""
    net = ModelBuilder()
    x = net.input((1, 4, 4, 16))
    first = net.max_pool(x, stride=1, padding="SAME")
    between = net.tensor("between", net.real[x], x.dtype, x.quantization)
    net.append(Operator("CUSTOM", [first], [between], custom_code="Own"))
    file = lowering(net.build(first, net.max_pool(between, stride=1, padding="SAME")))
    image = read_image(file)
    (early, late), (whole, rest) = image.streams, image.model.main.outputs
    start, row = image.streams[early].scratch.nbytes, 4 * 16

    def moved(stream, old, new):
        """The stream with the output at `old` written at `new`."""
        kernels = [
            replace(each, ofm=replace(each.ofm, bases=(new, 0, 0, 0))) if each.ofm.bases[0] == old else each
            for each in stream.kernels
        ]
        commands = family_of(stream.payload.accelerator).emit([replace(each, blockdep=0) for each in kernels])
        return pack_payload(replace(stream.payload, commands=commands))

    def join(model, offsets):
        places = zip((early, late), (whole, rest), (start, start + second_half * row), strict=True)
        for npu, (operator, tensor, place) in zip(npu_operators(model), places, strict=True):
            npu.payload.data = moved(image.streams[operator], image.offsets[tensor], place)
            npu.payload.shape, npu.scratch.shape = (len(npu.payload.data),), (start + 8 * row,)
        joined = model.main.outputs[0]
        joined.shape, offsets[joined] = (1, 8, 4, 16), start
        model.main.outputs, npu.operator.outputs = [joined], []
        model.main.operators[1].inputs = []

    assert check_hazards(edited(file, join)).result == result
