"""Whole commands, timed beside `xargs -P2 vela ... --verbose-performance` in one run.

    python -m benchmarks.speed ZOO/models [--rows 1,2] [--repeats 3]

Each figure is the median of its repeats, with the two sides taking turns. A cold run starts from no store at
all. For the Celery row, the servers and two workers are already up, and have run no job. The farm
checks every build, and Vela checks none. Both run with OPENBLAS_NUM_THREADS=1.
"""

import argparse
import os
import resource
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from benchmarks.commands import FARM, ONE_THREAD, VELA, compile_sources, scratch
from benchmarks.zoo import zoo_models
from farm import Farm
from tests.support.cluster import Cluster
from tests.support.services import Postgres, Redis

SECTIONS = {
    "ethos-u55-128": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u65-256": ("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "ethos-u85-256": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}
THREE, ONE = tuple(SECTIONS), ("ethos-u55-128",)

Timing = tuple[float, float]  # seconds on the wall, and of CPU in the command and its children


def timed(command: Sequence[object], folder: Path, stdin: str = "", check: bool = True) -> Timing:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    run = subprocess.run(list(map(str, command)), cwd=folder, input=stdin, text=True, capture_output=True)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if check and run.returncode:
        sys.exit(f"{command[0]} failed:\n{run.stdout[-3000:]}{run.stderr[-3000:]}")
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@cache
def vela(models: tuple[Path, ...], targets: tuple[str, ...], _repeat: int) -> Timing:
    """Rows with the same work share a measurement. A model that Vela fails on counts for its time."""
    lines = [
        f"{shlex.quote(str(model))} --accelerator-config {target} --output-dir {target} "
        f"--system-config {SECTIONS[target][0]} --memory-mode {SECTIONS[target][1]}"
        for model in models
        for target in targets
    ]
    command = ["xargs", "-P2", "-L1", VELA, "--config", "Arm/vela.ini", "--verbose-performance"]
    with scratch() as folder:
        return timed(command, folder, "\n".join(lines), check=False)


def build_command(models: Sequence[Path], targets: Sequence[str], *settings: str) -> list[object]:
    return [FARM, "build", *models, *(f"--target={target}" for target in targets), *settings]


def local(models: Sequence[Path], targets: Sequence[str], cached: bool = False) -> Timing:
    command = build_command(models, targets, "--db=farm.db", "--broker=", "-j2")
    with scratch() as folder:
        cold = timed(command, folder)
        return timed(command, folder) if cached else cold


def cached(models: Sequence[Path], targets: Sequence[str]) -> Timing:
    return local(models, targets, cached=True)


def through_celery(models: Sequence[Path], targets: Sequence[str]) -> Timing:
    with Postgres(durable=True) as postgres, Redis() as redis, scratch() as folder:
        url = postgres.new_database()
        with Farm(url, redis.url) as farm, Cluster(farm, folder) as cluster:
            cluster.workers(2)
            cluster.start("scheduler")
            time.sleep(2)
            wall, _ = timed(build_command(models, targets, f"--db={url}", f"--broker={redis.url}"), folder)
    return wall, float("nan")  # the workers are not the command's children


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--rows", default="1,2,3,4,5,6,7")
    parser.add_argument(
        "--repeats", type=int, default=1, help="rows 5 to 7 are short, and get 7 times as many"
    )
    args = parser.parse_args()
    os.environ.update(ONE_THREAD)  # for both sides, and for the workers
    compile_sources()
    every, clean = tuple(zoo_models(args.models)), tuple(zoo_models(args.models, stock_cpu_ops=""))
    large = tuple(zoo_models(args.models, name="coral_mobilenet_v2_224"))
    tiny = tuple(zoo_models(args.models, name="tflm_hello_world"))

    def builds(ours: Callable[..., Timing], *work: object) -> Callable[[int], tuple[Timing, Timing]]:
        return lambda repeat: (vela(*work, repeat), ours(*work))

    def helps(_repeat: int) -> tuple[Timing, Timing]:
        return timed([VELA, "--help"], Path()), timed([FARM, "--help"], Path())

    rows = [
        (f"cold, {len(clean)} NPU-only x 3, local", 1.2, builds(local, clean, THREE)),
        ("the same through Celery", 2, builds(through_celery, clean, THREE)),
        (f"cold, all {len(every)} x 3", 1.5, builds(local, every, THREE)),
        ("the same, unchanged", 30, builds(cached, every, THREE)),
        ("one cached MobileNetV2", 2, builds(cached, large, ONE)),
        ("one cold hello_world", 0.5, builds(local, tiny, ONE)),
        ("--help", 2, helps),
    ]
    print(f"{'':32}{'Vela s':>8}{'farm s':>8}{'faster':>9}{'goal':>7}{'by CPU':>9}")
    for number in map(int, args.rows.split(",")):
        title, goal, measure = rows[number - 1]
        samples = [measure(repeat) for repeat in range(args.repeats * (7 if number > 4 else 1))]
        peer, peer_cpu, ours, our_cpu = (
            statistics.median(sample[side][kind] for sample in samples) for side in (0, 1) for kind in (0, 1)
        )
        ratios = f"{peer / ours:8.2f}x{goal:6g}x{peer_cpu / our_cpu:8.2f}x"
        print(f"{number} {title:30}{peer:8.2f}{ours:8.2f}{ratios}", flush=True)


if __name__ == "__main__":
    main()
