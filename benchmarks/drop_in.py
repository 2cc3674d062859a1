"""`farm vela` beside `vela`, with the same flags: three families, and both strategies.

    python -m benchmarks.drop_in MODEL.tflite...

Cycles are estimates, by our cost model on both sides. The exit status is 1 if any of our builds is larger or
slower, or has other files, columns or outputs.
"""

import statistics
import subprocess
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

from benchmarks.commands import FARM, VELA, scratch
from farm.targets import vela_target
from tests.support.drop_in import differences, figures

ACCELERATORS = ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256")


def main() -> None:
    gains: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    failures = 0
    for model, accelerator, strategy in product(sys.argv[1:], ACCELERATORS, ("Size", "Performance")):
        flags = [model, "--accelerator-config", accelerator, "--optimise", strategy, "--output-dir"]
        target = vela_target(accelerator).target
        with scratch() as folder:
            theirs, ours = folder / "theirs", folder / "ours"
            subprocess.run([VELA, *flags, theirs], check=True, capture_output=True)
            farm = [FARM, "--db", folder / "farm.db", "--broker=", "vela"]
            subprocess.run([*farm, *flags, ours], check=True, capture_output=True)
            found, own, velas = (
                differences(theirs, ours, target),
                figures(ours, target),
                figures(theirs, target),
            )
        gain = velas["arena"] / own["arena"], velas["cycles"] / own["cycles"]
        gains[accelerator, strategy].append(gain)
        failures += bool(found)
        print(
            f"{Path(model).stem:28}{accelerator:15}{strategy:12}{gain[0]:6.2f}x{gain[1]:6.2f}x",
            *found,
            flush=True,
        )
    for (accelerator, strategy), rows in gains.items():
        arena, cycles = map(statistics.geometric_mean, zip(*rows, strict=True))
        print(f"{accelerator} {strategy}: arena {arena:.2f}x smaller, {cycles:.2f}x fewer cycles")
    print(f"{failures} builds fall short of Vela's")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
