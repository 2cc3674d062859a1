"""Decodes stock streams, emits them again, and counts the operations that differ.

python -m benchmarks.reemission ZOO/models [--target ethos-u55-128]
"""

from collections import Counter
from pathlib import Path

import click

from farm.spec.options import VelaOptions
from farm.targets import builtin_target
from tests.support.reemission import reemission_counts
from workers.npu.accelerators import ACCELERATORS
from workers.pipeline.legalize.prepare import compile_prepared
from workers.pipeline.repair.settle import settle
from workers.pipeline.vela.options import STOCK_OPTIONS

FAULTS = ("other waits", "other registers", "higher BLOCKDEP")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--target", "targets", multiple=True, default=list(ACCELERATORS))
def main(folder: Path, targets: tuple[str, ...]) -> None:
    for name in targets:
        target = builtin_target(name)
        total: Counter[str] = Counter()
        for path in sorted(folder.glob("*.tflite")):
            prepared = settle(path.read_bytes(), target, VelaOptions()).prepared
            for options in STOCK_OPTIONS:
                counts = reemission_counts(compile_prepared(prepared, target, options), target)
                total.update(counts)
                if faults := {fault: counts[fault] for fault in FAULTS if counts[fault]}:
                    click.echo(f"  {path.stem}, {options.optimise}: {faults}")
        click.echo(f"{name}: " + ", ".join(f"{key} {count:,}" for key, count in total.items()))


if __name__ == "__main__":
    main()
