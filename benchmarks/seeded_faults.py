"""Seeds faults into Vela's builds and into ours, and counts those that each check catches.

    python -m benchmarks.seeded_faults MODEL.tflite... [--each 2] [--seed 0]

The models must run wholly on the NPU. A fault is *harmful* if it changes any kernel's output on seven inputs
that the checks do not use, also with DMAs or kernels run as late as the waits allow, or if a comparison of
single addresses shows that a BLOCKDEP is too high. A block that no part has room for, and a
register that is not sent again around a U85 chain, are harmful by construction.
"""

import argparse
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from farm.spec.options import VelaOptions
from farm.targets import builtin_target
from tests.support.checks import check_hazards, check_schedule, verify
from tests.support.stream_faults import ALWAYS_HARMFUL, KINDS, behaviour, outruns_previous_kernel, seed_fault
from tests.support.tuning import Tuner
from workers.npu.commands import Dma, Kernel
from workers.pipeline.vela.options import LOWERING
from workers.pipeline.vela.regor import run_regor
from workers.pipeline.verify.schedule import Origin

COLUMNS = ("seeded", "harmful", "caught", "by reference alone", "harmless but refused")
Build = tuple[bytes, bytes, Sequence[Origin] | None]  # a lowering, a file and its origins


def builds(source: bytes) -> Iterator[Build]:
    for name in ("ethos-u55-128", "ethos-u65-512", "ethos-u85-256"):
        target = builtin_target(name)
        lowering = run_regor(source, target, LOWERING).file
        for strategy in ("Size", "Performance"):
            yield lowering, run_regor(source, target, VelaOptions(optimise=strategy)).file, None
        tuner = Tuner(source, target)
        candidate = tuner.best("sram")
        yield tuner.lowered.build.file, candidate.file, candidate.origins


def is_harmful(faulty: bytes, kind: str, sound: list[int]) -> bool:
    if kind in ALWAYS_HARMFUL:
        return True
    if kind == "blockdep":
        return outruns_previous_kernel(faulty)
    return any(behaviour(faulty, late) != sound for late in ((Dma, Kernel) if kind == "wait" else (None,)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--each", type=int, default=2, help="faults of each kind in each build")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance, counts = random.Random(arguments.seed), defaultdict[str, Counter[str]](Counter)
    for source in map(Path.read_bytes, arguments.models):
        for lowering, file, origins in builds(source):
            sound = behaviour(file)
            assert check_hazards(file).result == check_schedule(lowering, file, origins).result == "pass"
            for kind, _ in product(KINDS, range(arguments.each)):
                if faulty := seed_fault(file, kind, chance):
                    harmful = is_harmful(faulty, kind, sound)
                    checks = check_hazards(faulty), check_schedule(lowering, faulty, origins)
                    refused = any(check.result == "fail" for check in checks)
                    by_reference = harmful and verify(faulty, source).reference.result == "fail"
                    row = 1, harmful, harmful and refused, by_reference, refused and not harmful
                    for group in (kind, "in ours" if origins else "in Vela's", "all"):
                        counts[group].update(dict(zip(COLUMNS, map(int, row), strict=True)))
    print(f"{'':10}", *COLUMNS, sep="  ")
    for group in (*KINDS, "in Vela's", "in ours", "all"):
        print(f"{group:10}", *(f"{counts[group][column]:{len(column)}}" for column in COLUMNS), sep="  ")
    sys.exit(counts["all"]["caught"] < counts["all"]["harmful"])


if __name__ == "__main__":
    main()
