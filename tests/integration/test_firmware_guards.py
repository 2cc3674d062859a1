"""The C export's defences against a driver or a runtime that does not suit the build."""

from pathlib import Path

import numpy as np
import pytest

from examples.builder import ModelBuilder
from farm import Farm
from farm.spec.options import BuildOptions, VelaOptions
from farm.spec.request import Model
from farm.targets import builtin_target
from tests.support.firmware import STRICT, refusal, run
from tests.support.stateful_models import accumulators, counted_loop
from tests.support.sweeps import program, small_model
from workers.pipeline.build import build
from workers.pipeline.execute.device import Device
from workers.pipeline.execute.samples import TensorSpec, random_sample
from workers.pipeline.export.self_test import make_self_test
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model

SETUP = r"""
#include "net_model.h"
#include <stdio.h>
#ifdef SELECTED
unsigned int ethosu_config_select(uint64_t address, int index) {
    return !address && index == 1 ? SELECTED : 9;
}
#endif
int main(void) {
    const char *problem = net_check_setup(8, NULL, GIVEN, NET_FAST_SCRATCH_SIZE);
    printf("%s", problem ? problem : "ok");
}
"""

# Stands in for the runtime. It allocates in NEEDED bytes or more, crashes in far fewer, and has state.
RUNNER = r"""
#include "net_model.h"
#include <cstdio>
#include <cstdlib>

const size_t NEEDED = NET_TENSORS_SIZE + 1001;
namespace tflite {
class MicroOpResolver {};
class MicroAllocator {
public:
    size_t size;
    static MicroAllocator *Create(uint8_t *arena, size_t size) { return new (arena) MicroAllocator{size}; }
};
class MicroResourceVariables {
public:
    static MicroResourceVariables *Create(MicroAllocator *, int) { abort(); }
};
class MicroInterpreter {
public:
    size_t size;
    int inferences = 0;
    MicroInterpreter(const Model *, const MicroOpResolver &, MicroAllocator *allocator, void *)
        : size(allocator->size) {}
    int AllocateTensors() {
        if (size < NEEDED - 64) abort();
        return size < NEEDED;
    }
};
}

int main() {
    alignas(NET_ALIGNMENT) static uint8_t arena[NET_ARENA_SIZE];
    tflite::MicroOpResolver resolver;
    net_runner<> small(nullptr, resolver, arena, NEEDED - 1), runner(nullptr, resolver, arena, sizeof arena);
    printf("%zu ", small.least_arena_size());
    printf("%zu ", runner.least_arena_size() - NEEDED);
    printf("%d ", runner.interpreter().size == sizeof arena);
    runner.interpreter().inferences++;
    printf("%d", runner.reset() && !runner.interpreter().inferences);
}
"""


@pytest.fixture
def export(monkeypatch, tmp_path):
    def export(source, target, self_test=False, **vela):
        [result] = farm.build(Model("net", source), target, vela=VelaOptions(**vela))
        return farm.get(result.artifact, output="net_model.c", self_test=self_test)[0]

    monkeypatch.chdir(tmp_path)
    with Farm() as farm:
        yield export


def setup(*defines, given="NET_ARENA_SIZE"):
    Path("main.c").write_text(SETUP)
    flags = [f"-D{each}" for each in (*defines, f"GIVEN={given}")]
    run(program("gcc"), "-std=c99", *STRICT, *flags, "main.c", "net_model.c", "-o", "firmware")
    return run("./firmware").decode()


def compile_error(*flags):
    return refusal(program("gcc"), *flags, "-fsyntax-only", "net_model.c")


@pytest.mark.parametrize(
    ("target", "family", "right", "wrong"),
    [("ethos-u85-256", "ETHOSU85", 2, 0), ("corstone-300-u65", "ETHOSU65", 0, 3)],
)
def test_a_port_that_contradicts_the_build_is_caught(export, target, family, right, wrong):
    advice = f"NPU_REGIONCFG_1={right}"
    assert advice in export(small_model(), target).notes[0]
    assert advice in compile_error(f"-DNPU_REGIONCFG_1={wrong}")
    assert "NPU_REGIONCFG_0=3" in compile_error("-DNPU_REGIONCFG_0=0")
    assert advice in setup(family)
    assert advice in setup(f"SELECTED={wrong}")
    assert setup(family, f"SELECTED={right}") == setup(family, f"NPU_REGIONCFG_1={right + 1}") == "ok"
    assert setup(family, f"NPU_REGIONCFG_1={wrong}", "NET_OWN_PORTS") == "ok"


def test_a_u85_port_follows_the_drivers_memory_attributes(export):
    assert not export(small_model(), "corstone-320").notes
    assert setup("ETHOSU85") == setup("NPU_REGIONCFG_1=3", "NPU_MEM_ATTR_3=0") == "ok"
    assert "arena on port 0" in compile_error("-DNPU_REGIONCFG_1=1", "-DNPU_MEM_ATTR_1=(1 << 2)")


def test_a_cop2_build_has_no_c_export(export):
    assert "COP2" in export(small_model(), "ethos-u85-256", cop_format="COP2").error
    assert not Path("net_model.c").exists()


@pytest.mark.parametrize(
    ("make", "target", "is_refused"),
    [
        (counted_loop, "corstone-320", True),
        (accumulators, "corstone-320", True),
        (accumulators, "himax-we2", False),  # its variables are on the CPU, and its subgraph plans nothing
    ],
)
def test_a_runtime_that_would_misplace_tensors_does_not_compile(export, make, target, is_refused):
    export(make(), target)
    headers = Path("tensorflow/lite/micro")
    headers.mkdir(parents=True)
    (headers / "micro_interpreter.h").touch()
    if is_refused:
        assert "would misplace" in compile_error()
        (headers / "micro_common.h").touch()
    run(program("gcc"), "-std=c99", *STRICT, "-fsyntax-only", "net_model.c")


def test_the_runner_finds_the_least_arena_and_the_setup_then_accepts_it(export):
    assert export(small_model(), "corstone-300-u65").arena_size % 32 == 0
    Path("main.cc").write_text(RUNNER)
    run(program("g++"), "-std=c++11", *STRICT, "main.cc", "-o", "firmware")
    too_small, spare, restored, reset = map(int, run("./firmware").split())
    assert (too_small, restored, reset) == (0, 1, 1)
    assert 0 <= spare < 32
    least = "NET_TENSORS_SIZE+1024"
    assert "smaller" in setup(given=least)
    assert setup(f"NET_ARENA_SIZE=({least})") == "ok"


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_the_self_test_allows_a_doubtful_kernel_its_rounding_and_no_more(export, dtype):
    net = ModelBuilder(dtype=dtype)
    source = net.build(net.mean(net.conv(net.input((1, 8, 8, 4)), 16), axes=(1,)))
    assert "off by 2" in export(source, "himax-we2", self_test=True, ignore_ops=("MEAN",)).notes[0]
    Path("main.c").write_text(
        '#include "net_model.h"\n#include <stdio.h>\nstatic char out[NET_OUTPUT0_SIZE];\n'
        'int main(void) { printf("%ld", net_self_test_compare(0, out, fread(out, 1, sizeof out, stdin))); }\n'
    )
    run(program("gcc"), "-std=c99", *STRICT, "main.c", "net_model.c", "-o", "firmware")
    options = BuildOptions(vela=VelaOptions(ignore_ops=("MEAN",)))
    [right] = make_self_test(read_image(build(source, builtin_target("himax-we2"), options).artifact)).outputs
    inwards = np.where(right > 0, -1, 1).astype(dtype)
    counts = [int(run("./firmware", stdin=(right + steps * inwards).tobytes())) for steps in (0, 2, 3)]
    assert counts == [0, 0, right.size]


def without_initial_values():
    model = read_model(accumulators())
    del model.main.operators[0], model.subgraphs[1]
    return write_model(model)


@pytest.mark.parametrize(
    ("source", "on_cpu"),
    [
        (without_initial_values(), ()),
        *((accumulators((2, 16, 5)), each) for each in [(), ("ADD",), ("CONV_2D",)]),
    ],
    ids=["no CALL_ONCE", "one stream", "ADD on the CPU", "CONV_2D on the CPU"],
)
def test_clearing_the_variables_leaves_a_u85_model_no_memory(source, on_cpu):
    options = BuildOptions(vela=VelaOptions(ignore_ops=on_cpu), verify=True)
    compiled = read_image(build(source, builtin_target("ethos-u85-256"), options).artifact)
    specs = [*map(TensorSpec.of, compiled.model.main.inputs)]

    def after(history, resets):
        device = Device(compiled)
        device.invoke(random_sample(specs, history))
        for tensor in compiled.model.main.tensors:
            if resets and tensor.is_variable:  # what the runtime's Reset() does
                device.arena.write(tensor, np.full(tensor.shape, tensor.quantization.zero_point))
        return device.invoke(random_sample(specs, 0))[0].tobytes()

    assert after(1, resets=False) != after(2, resets=False)
    assert after(1, resets=True) == after(2, resets=True)
