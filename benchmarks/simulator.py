"""CPU seconds to decode and simulate stock Size builds, the weight decompressor's process included.

    python -m benchmarks.simulator ZOO/models/mlperf_vww_96.tflite ... [--target ethos-u55-128]

The first run of a model decodes its weights; later runs find them in the cache.
"""

import argparse
import resource
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from farm.spec.options import VelaOptions
from farm.targets import builtin_target
from workers.npu.decode import decode
from workers.npu.payload import unpack_payload
from workers.npu.simulator import simulate
from workers.pipeline.formats.tflite.compiled import NpuOperator, npu_operators
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.vela.regor import run_regor

T = TypeVar("T")


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = cpu_seconds()
    return work(), cpu_seconds() - start


def measure(npu: NpuOperator) -> tuple[int, float, float, float]:
    payload = unpack_payload(bytes(npu.payload.data or b""))
    commands, decoding = timed(lambda: decode(payload.commands, payload.accelerator))
    random = np.random.default_rng(0)
    memories = {
        each: random.integers(0, 256, each.nbytes, np.uint8) for each in (npu.scratch, npu.fast_scratch)
    }
    constants = np.frombuffer(npu.constants.data or b"", np.uint8)
    regions = {0: constants, 1: memories[npu.scratch], 2: memories[npu.fast_scratch]}
    first, later = (timed(lambda: simulate(commands, payload.accelerator, regions))[1] for _ in range(2))
    return len(commands), decoding, first, later


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="ethos-u55-128")
    arguments = parser.parse_args()
    print(f"{'model':32}{'operations':>11}{'decode':>9}{'first run':>11}{'later run':>11}")
    for path in arguments.models:
        build = run_regor(path.read_bytes(), builtin_target(arguments.target), VelaOptions(optimise="Size"))
        count, decoding, first, later = np.sum(
            [measure(npu) for npu in npu_operators(read_model(build.file))], 0
        )
        print(f"{path.stem:32}{count:11,.0f}{decoding:9.3f}{first:11.3f}{later:11.3f}")


if __name__ == "__main__":
    main()
