"""Counts generated operators in Arm's firmware under QEMU, and writes workers/pipeline/cpu/rates.py.

usage: python -m benchmarks.cpu_rates [KIND]...
"""

import zlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import click
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from benchmarks.cpu_rates.operators import Draw, Maker, recipes
from examples.builder import ModelBuilder
from farm.spec.device import RunRequest
from farm.spec.errors import DeviceError
from farm.spec.options import VelaOptions
from farm.targets.lookup import builtin_target
from workers.pipeline.cpu import rates
from workers.pipeline.cpu.work import KernelWork, stream_work, work_of
from workers.pipeline.execute.samples import TensorSpec, random_sample
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.reserve import resource_sizes
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Model, Operator, Subgraph, Tensor
from workers.pipeline.repair.settle import settle
from workers.runners.folder import Assignment
from workers.runners.qemu import instructions_by_operator

# Arm built its image for U55 without optimisation, so that one stands for no product's firmware.
TARGET = builtin_target("corstone-300-u65")
_ARENA_BYTES = 8 << 20
_SAMPLES_PER_LOOP = 4
_EMULATORS = 8  # at once: each mostly waits for its debugger
_HEADER = '''"""Instructions for each trip of a kernel's loops, from benchmarks.cpu_rates."""

RATES: dict[str, tuple[float, ...]] = {
'''

Counted = tuple[KernelWork, int]


@click.command()
@click.argument("kinds", nargs=-1)
def main(kinds: tuple[str, ...]) -> None:
    """With KINDS, only those operators are counted again."""
    found = {kernel: each for kernel, each in rates.RATES.items() if kinds and kernel.split()[0] not in kinds}
    counted = _count_streams() if not kinds or "ethos-u" in kinds else []
    counted += _count_variables() if not kinds or "VAR_HANDLE" in kinds else []
    wanted = [recipe for recipe in recipes() if not kinds or recipe[0] in kinds]
    with ThreadPoolExecutor(_EMULATORS) as pool:
        counted += chain.from_iterable(pool.map(lambda recipe: count_recipe(*recipe), wanted))
    by_kernel = defaultdict(list)
    for work, count in counted:
        by_kernel[work.kernel].append((work.loops, count))
    for kernel, samples in by_kernel.items():
        loops, counts = (np.array(each, float) for each in zip(*samples, strict=True))
        found[kernel] = fit(loops, counts)
        errors = np.abs(loops @ found[kernel] / counts - 1)
        click.echo(
            f"{kernel:44}{len(counts):3} cases, median {np.median(errors):4.0%}, worst {errors.max():4.0%}"
        )
    rows = "".join(f'    "{kernel}": {found[kernel]},\n' for kernel in sorted(found))
    Path(rates.__file__).write_text(f"{_HEADER}{rows}}}\n")


def count_recipe(kind: str, dtype: str, maker: Maker, seed: int = 0) -> list[Counted]:
    """One run of the firmware, on a model of unconnected operators."""
    draw = Draw(np.random.default_rng([seed, zlib.crc32(f"{kind} {dtype}".encode())]), kind, dtype)
    operators = [maker(draw) for _ in range(_SAMPLES_PER_LOOP * len(work_of(maker(draw)).loops))]
    try:
        return _count_operators(operators)
    except DeviceError as error:
        click.echo(f"no kernel for {kind} {dtype}: {str(error).partition('said: ')[2][:240]}")
        return []


def _count_variables() -> list[Counted]:
    draw, operators = Draw(np.random.default_rng(0), "", "int8"), []
    for number in range(2 * _SAMPLES_PER_LOOP):
        handle, value = Tensor("handle", "resource", ()), draw.operand(draw.shape())
        operators += [
            Operator("VAR_HANDLE", [], [handle], schema.VarHandleOptionsT("", str(number))),
            Operator("ASSIGN_VARIABLE", [handle, value], []),
            Operator("READ_VARIABLE", [handle], [draw.result(value.shape)]),
        ]
    return _count_operators(operators)


def _count_operators(operators: list[Operator]) -> list[Counted]:
    x, y = (Tensor(name, "float32", (1,)) for name in "xy")  # the firmware insists on an input and an output
    fed = [each for one in operators for each in one.inputs if not each.is_constant and not each.is_variable]
    fed = [each for each in fed if each.dtype != "resource"]
    graph = Subgraph([x, *fed], [y], [Operator("NEG", [x], [y]), *operators])
    return list(zip(map(work_of, operators), _count(write_model(Model([graph])))[1:], strict=True))


def fit(loops: np.ndarray, counts: np.ndarray) -> tuple[float, ...]:
    """Least relative squares. A negative rate would not extrapolate, so its loop is dropped."""
    shares, kept = loops / counts[:, None], np.ones(loops.shape[1])
    while (solved := np.linalg.lstsq(shares * kept, np.ones(len(counts)))[0] * kept).min() < 0:
        kept[np.argmin(solved * shares.mean(axis=0))] = 0
    return tuple(abs(float(f"{rate:.4g}")) for rate in solved)


def _count_streams() -> list[Counted]:
    """The runtime's and the driver's work around a command stream."""
    counted = []
    for size, outputs in (4, 1), (8, 4), (32, 2), (48, 1), (16, 6), (64, 3):
        net = ModelBuilder()
        x = net.input((1, size, size, 8))
        built = settle(
            net.build(*(net.conv(x, 8, 1) for _ in range(outputs))), TARGET, VelaOptions(), False
        ).build
        [operator] = built.image.streams
        counted.append((stream_work(operator), *_count(built.file)))
    return counted


def assignment_for(file: bytes) -> Assignment:
    model = read_model(file)
    sample = random_sample([TensorSpec.of(tensor) for tensor in model.main.inputs], seed=0)
    request = RunRequest(TARGET.accelerator, "Shared_Sram", _ARENA_BYTES, 0, len(resource_sizes(model)))
    return Assignment(file, [values.tobytes() for values in sample], request)


def _count(file: bytes) -> list[int]:
    return instructions_by_operator(assignment_for(file))


if __name__ == "__main__":
    main()
