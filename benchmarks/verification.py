"""Verifies stock Vela's builds of a folder of models, and times it.

    python -m benchmarks.verification ZOO/models [--target ethos-u55-128] [--only 'mlperf_*']

Each build also goes through the schedule check against the lowering. Times are this process's CPU
seconds. The check of every build runs first, with empty caches, and `verify` after it.
"""

import argparse
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

from farm.spec.options import VelaOptions
from farm.targets import builtin_target
from tests.support.checks import check_schedule, quick_verify, verify
from workers.pipeline.vela.compilation import Compilation
from workers.pipeline.vela.options import LOWERING
from workers.pipeline.vela.regor import run_regor

TARGETS = ("ethos-u55-128", "ethos-u65-512", "ethos-u85-256")


def measure(path: Path, target: str, strategy: str) -> tuple[str, str]:
    """The results, and a line about the build."""
    source = path.read_bytes()
    file = run_regor(source, builtin_target(target), VelaOptions(optimise=strategy)).file
    start = time.process_time()
    quick = quick_verify(file, source, target)
    middle = time.process_time()
    verdict = verify(file, source)
    quick_seconds, seconds = middle - start, time.process_time() - middle
    schedule = check_schedule(Compilation(source, builtin_target(target), LOWERING).file, file)
    checks = {"hazards": verdict.hazards, "reference": verdict.reference, "schedule": schedule}
    checks["default"] = quick.reference
    line = (
        f"{path.stem:32} {target:14} {strategy:12} {verdict.layers_compared:4}/{verdict.layers:<4} layers, "
        f"error {verdict.layer_error:g} and {verdict.output_error:g}, "
        f"{seconds:.2f} s for {verdict.samples} inputs, {quick_seconds:.2f} s for the default {quick.samples}"
    )
    line += "".join(
        f"\n    {name} {c.result}: {c.reason}" for name, c in checks.items() if c.result != "pass"
    )
    return ", ".join(f"{name} {check.result}" for name, check in checks.items()), line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", action="append")
    parser.add_argument("--only", default="*")
    arguments = parser.parse_args()
    models = sorted(arguments.folder.glob(f"{arguments.only}.tflite"))
    totals: Counter[str] = Counter()
    for build in product(models, arguments.target or TARGETS, ("Size", "Performance")):
        with ProcessPoolExecutor(1) as fresh_process:
            results, line = fresh_process.submit(measure, *build).result()
        print(line, flush=True)
        totals[results] += 1
    for results, count in totals.most_common():
        print(f"{count:4} builds: {results}")


if __name__ == "__main__":
    main()
