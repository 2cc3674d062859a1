from pathlib import Path

import numpy as np
import pytest
from ethosu.vela import vela

from examples.builder import ModelBuilder
from examples.models import segmenter
from farm import Farm
from farm.firmware.resolver import RESOLVER_METHODS
from farm.spec.errors import UsageError
from farm.spec.options import VelaOptions
from farm.spec.request import Model
from farm.targets import vela_target
from tests.support.builds import edited, stock
from tests.support.cluster import farm_cli, farm_json
from tests.support.firmware import STRICT, refusal, run
from tests.support.sweeps import HOSTILE_NAMES, program, small_model, write_manifest
from workers.pipeline.execute.reference import Reference
from workers.pipeline.export.interface import describe
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.read import read_model

# Stands in for TensorFlow Lite Micro: it saves the input that it is given, and answers with a file's bytes.
FIRMWARE = r"""
#include "net_model.h"
#include <cstdio>
#include <cstring>

struct Tensor { struct { char *raw; } data; size_t bytes; };
static char in[NET_INPUT0_SIZE], out[NET_OUTPUT0_SIZE];
alignas(NET_ALIGNMENT) static char arena[NET_ARENA_SIZE];

struct Interpreter {
    Tensor tensors[2] = {{{in}, sizeof in}, {{out}, sizeof out}};
    Tensor *input(size_t) { return &tensors[0]; }
    Tensor *output(size_t) { return &tensors[1]; }
    int Invoke() {
        fwrite(in, 1, sizeof in, fopen("input.bin", "wb"));
        return fread(out, 1, sizeof out, stdin) != sizeof out;
    }
};
struct Resolver {
    int added = 0;
    bool has_npu_kernel = true;
    int AddEthosU() { added++; return 0; }
    int AddResizeBilinear() { added++; return 0; }
    const void *FindOp(const char *) { return has_npu_kernel ? this : nullptr; }
};

int main() {
    Interpreter interpreter;
    Resolver resolver, without_npu{0, false};
    fwrite(net_model, 1, NET_MODEL_SIZE, fopen("model.bin", "wb"));
    printf("aligned=%d\n", (uintptr_t)net_model % 32 == 0);
    printf("resolver=%d\n", net_add_operators(resolver) && resolver.added == NET_OPERATOR_COUNT);
    printf("without_npu=%d\n", net_add_operators(without_npu));
    printf("setup=%d\n", !net_check_setup(8, arena, sizeof arena, NET_FAST_SCRATCH_SIZE));
    printf("other_macs=%d\n", !net_check_setup(7, arena, sizeof arena, NET_FAST_SCRATCH_SIZE));
    printf("no_fast_memory=%d\n", !net_check_setup(8, arena, sizeof arena, 0));
    printf("misaligned=%d\n", !net_check_setup(8, arena + 16, sizeof arena, NET_FAST_SCRATCH_SIZE));
    printf("small_arena=%d\n", !net_check_setup(8, arena, sizeof arena - 1, NET_FAST_SCRATCH_SIZE));
    printf("self_test=%d\n", net_self_test(interpreter));
}
"""


@pytest.fixture
def local(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with Farm() as farm:
        yield farm


def test_firmware_built_on_the_c_export_catches_each_mistake(local):
    gcc, gxx = program("gcc"), program("g++")
    source = segmenter()
    [result] = local.build(Model("net", source), "nxp-imx93")
    [written] = farm_json("get", result.artifact[:8], "--self-test", "-o", "net_model.c")
    assert written["operators"] == ["RESIZE_BILINEAR", "ethos-u"]
    assert written["fast_scratch_size"] >= result.fast_scratch_bytes > 0
    assert written["arena_size"] >= max(result.arena_bytes, result.fast_scratch_bytes) + 2048
    Path("main.cc").write_text(FIRMWARE)
    run(gcc, "-std=c99", *STRICT, "-DETHOSU65", "-DETHOSU_MACS=256", "-c", "net_model.c")
    run(gxx, "-std=c++17", *STRICT, "main.cc", "net_model.o", "-o", "firmware")

    def firmware(answer):
        return {
            line.split("=")[0] for line in run("./firmware", stdin=answer).decode().split() if "=1" in line
        }

    assert firmware(b"") == {"aligned", "resolver", "setup"}
    local.get(result.artifact, output="net.tflite")
    assert Path("model.bin").read_bytes() == Path("net.tflite").read_bytes()
    given = np.fromfile("input.bin", np.int8).reshape(read_model(source).main.inputs[0].shape)
    [expected] = Reference(source).invoke([given])
    assert "self_test" in firmware(expected.tobytes())
    expected.flat[-1] ^= 1
    assert "self_test" not in firmware(expected.tobytes())

    for other in ("-DETHOSU_MACS=512", "-DETHOSU55"):
        assert "compiled for ethos-u65-256" in refusal(gcc, other, "-c", "net_model.c")


def test_fast_memory_that_the_driver_would_refuse_is_caught(local):
    [result] = local.build(Model("net", segmenter()), "himax-we2")
    local.get(result.artifact, output="net_model.c")
    Path("main.c").write_text(
        '#include "net_model.h"\n#include <stdio.h>\n'
        "static int ok(size_t fast) { return !net_check_setup(6, NULL, NET_ARENA_SIZE, fast); }\n"
        'int main(void) { printf("%d%d%d", ok(0), ok(1024), ok(NET_ARENA_SIZE)); }\n'
    )
    run(program("gcc"), "-std=c99", *STRICT, "main.c", "net_model.c", "-o", "firmware")
    assert run("./firmware") == b"101"


def test_the_arena_holds_what_the_runtime_places_beside_the_cache():
    def unplan_input(model, offsets):
        del offsets[model.main.inputs[0]]

    file = stock("resnet", "nxp-imx93")
    unplanned, planned = (describe(read_image(each), False) for each in (edited(file, unplan_input), file))
    extra = unplanned.runtime_bytes - planned.runtime_bytes
    assert extra == read_model(file).main.inputs[0].nbytes


def test_names_stay_text_in_c_and_in_paths(local, tmp_path):
    names = [*HOSTILE_NAMES, "x", "int"]  # "x" and "../x" clean to one identifier
    local.build([Model(name, small_model(name=name)) for name in names], "himax-we2")
    written = local.get(target="himax-we2", format="c", output="firmware")
    paths = [Path(file) for each in written for file in each.files]
    assert {path.resolve().parent for path in paths} == {tmp_path / "firmware" / "himax-we2"}
    includes, prints = [], []
    for each in written:
        prefix = Path(each.files[0]).stem.removesuffix("_model").upper()
        includes.append(f'#include "{each.files[0]}"')
        prints.append(f"puts({prefix}_NAME); puts({prefix}_INPUT0_NAME);")
    Path("main.c").write_text(
        "\n".join(["#include <stdio.h>", *includes, "int main(void) {", *prints, "}\n"])
    )
    run(
        program("gcc"),
        "-std=c99",
        *STRICT,
        "main.c",
        *(path for path in paths if path.suffix == ".c"),
        "-o",
        "names",
    )
    assert sorted(run("./names").decode().splitlines()) == sorted(names * 2)
    for each in local.get(target="himax-we2", output="plain"):
        assert Path(each.files[0]).resolve().parent == tmp_path / "plain" / "himax-we2"


@pytest.mark.parametrize(
    ("accelerator", "separate_io"),
    [("ethos-u55-128", False), ("ethos-u65-256", True), ("ethos-u85-256", False)],
)
def test_the_raw_format_is_velas(local, accelerator, separate_io):
    net = ModelBuilder(0)
    first, second = net.input((1, 8, 8, 4)), net.input((1, 8, 8, 4))
    total = net.add(second, first)
    Path("net.tflite").write_bytes(net.build(net.conv(total, 8), net.conv(total, 3)))
    flags = ["--cop-format", "COP2", "--separate-io-regions"] if separate_io else []
    vela.main(["net.tflite", "--accelerator-config", accelerator, "--output-format", "raw", *flags])
    options = VelaOptions(cop_format="COP2", separate_io_regions=True) if separate_io else VelaOptions()
    [result] = local.build("net.tflite", vela_target(accelerator), vela=options)
    local.get(result.artifact, output="ours.npz")
    ours, velas = (dict(np.load(path, allow_pickle=True)) for path in ("ours.npz", "output/net_vela.npz"))
    np.testing.assert_equal(
        {key: ours[key].tolist() for key in ours}, {key: velas[key].tolist() for key in velas}
    )
    [as_c] = local.get(result.artifact, output="net.c")
    assert ("--separate-io-regions" in (as_c.error or "")) == separate_io


def test_what_cannot_be_exported_is_refused_with_its_cause(local):
    [result] = local.build(Model("net", segmenter()), "himax-we2")
    assert "RESIZE_BILINEAR" in farm_cli("get", result.artifact, "-o", "net.npz", exit_code=1).stderr
    assert not Path("net.npz").exists()
    with pytest.raises(UsageError, match="only with the c format"):
        local.get(result.artifact, format="tflite", self_test=True)
    with pytest.raises(UsageError, match="extension"):
        local.get(result.artifact, format="c", output="net.tflite")


def test_an_older_build_never_stands_in_for_a_model_that_now_fails(local, tmp_path):
    local.sweep(
        write_manifest(tmp_path, {"good": small_model(), "net": small_model(1)}, targets=["himax-we2"])
    )
    farm_cli("get", "nightly", "-f", "c")
    local.sweep(write_manifest(tmp_path, {"net": b"truncated"}, targets=["himax-we2"]))
    for selection in (["nightly"], ["-t", "himax-we2"]):
        written = farm_json("get", *selection, "-f", "c", exit_code=1)
        assert [(each["model"], len(each["files"])) for each in written] == [("good", 2), ("net", 0)]
    assert sorted(path.name for path in Path("output").glob("*/*.c*")) == [
        "good_model.c",
        "net_model.c.stale",
    ]
    assert "no build (failed)" in farm_cli("show", "-m", "net", exit_code=1).stderr
    assert [entry.model for entry in local.artifacts(best=True)] == ["good"]

    farm_cli("get", "nightly~1", "-m", "net", "-f", "source", "-o", "models/net.tflite", exit_code=2)
    assert Path("models/net.tflite").read_bytes() == b"truncated"


def test_resolver_methods_are_spelt_as_in_tflite_micro():
    names = ("CONV_2D", "L2_POOL_2D", "ADD_N", "SELECT_V2", "RELU6", "GATHER_ND", "SignalRfft")
    assert [RESOLVER_METHODS[name] for name in names] == [
        "AddConv2D", "AddL2Pool2D", "AddAddN", "AddSelectV2", "AddRelu6", "AddGatherNd", "AddRfft",
    ]  # fmt: skip
