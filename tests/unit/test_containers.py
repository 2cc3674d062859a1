"""The readers and writers of .pte, raw and TOSA files."""

import io
import random
import struct
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from farm.spec.errors import ModelError
from farm.targets import builtin_target
from tests.support.flat import flatbuffer, ints
from tests.support.pte import SAMPLES, TRAILER, delegate, delegates_of, needs_samples, pte, raw
from tests.support.tosa import TosaBuilder, convolutions, sliced_product
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.table import Table
from workers.pipeline.formats.tosa.edit import with_outputs
from workers.pipeline.formats.tosa.read import read_tosa
from workers.pipeline.inspection import inspect
from workers.pipeline.verify.hazards import check_hazards

U55 = builtin_target("ethos-u55-128")


def two_delegates(**options):
    return pte(delegate(raw("autoencoder")), delegate(raw("keyword_spotter")), **options)


def with_constants(image, sizes):
    streams = {
        operator: replace(stream, constants=bytes(stream.constants[:size]).ljust(size, b"\x07"))
        for (operator, stream), size in zip(image.streams.items(), sizes, strict=True)
    }
    return replace(image, streams=streams)


@pytest.mark.parametrize("segments", [False, True])
@pytest.mark.parametrize("sizes", [(16, 32), (200_000, 16), (48, 100_016)])
def test_delegates_shrink_and_grow_and_the_rest_of_the_file_stays(segments, sizes):
    image = read_image(two_delegates(segments=segments))
    file = image.container.write(with_constants(image, sizes))

    assert tuple(len(each.constants) for each in read_image(file).streams.values()) == sizes
    assert tuple(len(each["weight_data"]) for each in delegates_of(file)) == sizes
    assert len(file) < sum(sizes) + 8000
    root, (program_size, base, segments_size) = (
        Table(memoryview(file), 0),
        struct.unpack_from("<3Q", file, 16),
    )
    assert base % 128 == 0 and 0 <= base - program_size < 128 and base + segments_size == len(file)
    last = root.tables(4)[root.table(5).scalar(0, "I")]
    assert last.scalar(0, "Q") % 128 == 0
    assert file[base + last.scalar(0, "Q") :][: last.scalar(1, "Q")] == TRAILER
    assert (root.tables(2)[0].blob(0), root.tables(7)[0].text(0)) == (b"a constant", "a name")


@pytest.mark.parametrize(
    "make",
    [
        two_delegates,
        lambda: two_delegates(segments=True),
        lambda: pte(delegate(raw("autoencoder"), rank=4)),
        lambda: pte(delegate(raw("autoencoder"), rank=4, holds_scratch=True)),
        lambda: raw("keyword_spotter", "ethos-u65-256"),
    ],
)
def test_an_unchanged_image_is_written_as_it_was_read(make):
    image = read_image(make())
    assert image.container.write(image) == make()
    assert check_hazards(image).result == "pass"


@needs_samples
def test_executorchs_own_files_are_written_as_they_were_read():
    for path in sorted(SAMPLES.glob("*.pte")):
        image = read_image(path.read_bytes())
        if "planned" not in path.name:
            assert image.container.write(image) == path.read_bytes(), path.name


def test_a_delegate_may_not_read_what_the_one_before_left_in_the_scratch():
    first = delegate(raw("autoencoder"))
    [blocks] = delegates_of(pte(first))
    record = np.frombuffer(blocks["inputs"], np.int32).copy()
    record[6] //= 2  # only half of its input is copied in
    file = pte(first, first.replace(blocks["inputs"], record.tobytes(), 1))
    assert "ethos-u operator 1" in check_hazards(read_image(file)).reason


def test_the_fast_scratch_of_a_pte_is_found_from_its_stream():
    file, target = raw("keyword_spotter", "ethos-u65-256"), builtin_target("ethos-u65-256")
    declared, found = (read_image(each).footprint(target) for each in (file, pte(delegate(file))))
    assert 0 < found.fast_scratch_bytes == declared.fast_scratch_bytes


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(f"{name}.npy", data)
    return file.getvalue()


def resaved(**changes):
    file = io.BytesIO()
    np.savez(file, **dict(np.load(io.BytesIO(raw("autoencoder")), allow_pickle=True)) | changes)
    return file.getvalue()


def repeating():
    """A small file whose calls all share one long list of arguments."""
    call = {0: np.uint8(1), 1: {1: ints(*[0] * 2000)}}
    plan = {2: [{0: np.uint8(1), 1: {}}], 5: [{2: [call] + [{}] * 2000}], 6: [{0: "aten::sort"}]}
    file = bytearray(flatbuffer({1: [plan]}, b"ET12"))
    chain = Table(memoryview(bytes(file)), 0).tables(1)[0].tables(5)[0]
    (start, count), first = chain.vector(2, "I"), chain.tables(2)[0].position
    for at in range(start, start + 4 * count, 4):
        struct.pack_into("<I", file, at, first - at)
    return bytes(file)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pte(delegate(raw("autoencoder"), extra=["persistent_size"])), "persistent state"),
        (lambda: pte(delegate(raw("autoencoder"), external=["weight_data"])), "external weights"),
        (lambda: pte(delegate(raw("autoencoder"), extra=["novelty"])), "unknown block 'novelty'"),
        (lambda: pte(float_values=4), "nothing for an Ethos-U"),
        (lambda: pte(delegate(raw("autoencoder"))[:-32]), "truncated or damaged"),
        (lambda: two_delegates(segments=True)[:-200], "segment beyond"),
        (repeating, "which is the limit"),
        (lambda: resaved(input_offset=[1 << 20]), "outside a scratch"),
        (lambda: resaved(output_elem_size=[1, 1]), "do not match"),
        (lambda: resaved(cmd_data=np.array([print], object)), "cmd_data is missing or cannot be read"),
        (lambda: zipped(cmd_data=bytes(257 << 20)), "over the limit of 256 MiB"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(make, message):
    with pytest.raises(ModelError, match=message):
        read_image(make())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: two_delegates(planned_scratch=True), "planned scratch"),
        (lambda: two_delegates(newer=True), "extract_delegate_segments"),
        (
            lambda: pte(*(delegate(raw(each), holds_scratch=True) for each in ("autoencoder", "resnet"))),
            "own scratch",
        ),
    ],
)
def test_what_cannot_be_rewritten_is_refused_by_name(make, message):
    image = read_image(make())
    with pytest.raises(ModelError, match=message):
        image.container.write(image)


def graph_with(kind="RESHAPE", dtype="int8", unused=False, **options):
    net = TosaBuilder()
    x = net.input((1, 4), dtype)
    if unused:
        net.input((1, 4))
    return net.build(net.operator(kind, [x], (1, 4), dtype), **options)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (graph_with(dtype="float32"), "not quantised"),
        (graph_with("WHILE_LOOP"), "WHILE_LOOP 'while_loop0'"),
        (graph_with(version=(0, 80, 0)), "TOSA 0.80"),
        (graph_with(unused=True), "No operator reads the input 'input1'"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_tosa_graph_that_cannot_be_checked_is_refused_by_name(file, message):
    with pytest.raises(ModelError, match=message):
        read_tosa(file)


def test_a_tosa_graph_takes_other_outputs():
    source = read_tosa(convolutions())
    edited = read_tosa(with_outputs(source, [each.outputs[0] for each in source.graph.operators[:2]]))
    assert [tensor.name for tensor in edited.graph.outputs] == ["transpose0", "conv2d0"]
    assert list(edited.indices.values()) == list(source.indices.values())


def mutants(file, count):
    """Cut short, or with a few bytes changed, mostly outside the weights."""
    rng = random.Random(len(file))
    for _ in range(count):
        mutant = bytearray(file[: rng.randrange(8, len(file))] if rng.random() < 0.1 else file)
        for _ in range(rng.randrange(1, 4)):
            at = rng.choice([rng.randrange(8, 1200), -rng.randrange(1, 1200), rng.randrange(8, len(file))])
            mutant[at % len(mutant)] = rng.choice([0, 1, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        yield bytes(mutant)


def raw_mutants(count):
    """The archive's checksums would hide a change to an array."""
    with zipfile.ZipFile(io.BytesIO(raw("autoencoder"))) as archive:
        members = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
    members["weight_data"] = members["cmd_data"]
    for name, data in members.items():
        yield from (zipped(**members | {name: each}) for each in mutants(data, count // len(members)))


def inspect_and_write(file):
    image = read_image(file)
    inspect(file, U55)
    read_image(image.container.write(image))


def read_and_edit(file):
    source = read_tosa(file)
    read_tosa(with_outputs(source, source.graph.outputs))


@pytest.mark.parametrize(
    ("files", "use"),
    [
        (
            lambda count: mutants(pte(delegate(raw("autoencoder")), float_values=256), count),
            inspect_and_write,
        ),
        (lambda count: mutants(pte(delegate(raw("autoencoder")), segments=True), count), inspect_and_write),
        (lambda count: mutants(raw("autoencoder"), count), inspect_and_write),
        (raw_mutants, inspect_and_write),
        (lambda count: mutants(sliced_product(), count), read_and_edit),
    ],
    ids=["inline", "segments", "archive", "arrays", "tosa"],
)
def test_a_damaged_file_is_used_or_refused_and_never_crashes(files, use):
    refused = 0
    for file in files(300):
        try:
            use(file)
        except ModelError:
            refused += 1
    assert 30 < refused < 300
