"""CPU operators and compile time beside Vela's core, for each model in a folder.

python -m benchmarks.fallbacks FOLDER [--target ethos-u55-128] [--verify]
"""

import argparse
import time
from collections import Counter
from pathlib import Path

from farm.spec.options import BuildOptions, VelaOptions
from farm.targets import builtin_target
from workers.pipeline.build import build
from workers.pipeline.formats.tflite.compiled import is_npu
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.vela.regor import run_regor


def cpu_operators(file: bytes) -> Counter[str]:
    return Counter(operator.label for operator in read_model(file).operators() if not is_npu(operator))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="ethos-u55-128")
    parser.add_argument("--verify", action="store_true")
    arguments = parser.parse_args()
    target, totals = builtin_target(arguments.target), Counter[str]()
    seconds = {True: [0.0, 0.0], False: [0.0, 0.0]}
    print(f"{'model':34} vela ours  time  reference")
    for path in sorted(arguments.folder.glob("*.tflite")):
        model, start = path.read_bytes(), time.process_time()
        stock, middle = run_regor(model, target, VelaOptions()).file, time.process_time()
        ours, end = build(model, target, BuildOptions(verify=arguments.verify)), time.process_time()
        before, after, same = (
            cpu_operators(stock).total(),
            cpu_operators(ours.artifact),
            ours.artifact == stock,
        )
        assert after.total() == ours.facts.cpu_ops
        totals.update(
            {"Vela": before, "the farm": after.total(), "models that got worse": after.total() > before}
        )
        seconds[same][0] += middle - start
        seconds[same][1] += end - middle
        left = " ".join(f"{kind}:{count}" for kind, count in after.most_common(3))
        print(
            f"{path.stem:34} {before:4} {after.total():4} {(end - middle) / (middle - start):4.1f}x "
            f"{ours.facts.checks.reference.result:8} {'same bytes' if same else 'changed':10} {left}",
            flush=True,
        )
    print("CPU operators:", ", ".join(f"{name} {count}" for name, count in totals.items()))
    for same, (regor, farm) in seconds.items():
        group = "same bytes" if same else "changed"
        print(f"CPU seconds, {group}: {farm:.2f} against {regor:.2f} for Regor alone")


if __name__ == "__main__":
    main()
