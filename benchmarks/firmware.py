"""Tunes each model for both goals, and runs each build in Arm's firmware through the qemu runner.

usage: python -m benchmarks.firmware FOLDER [NAME]...
"""

import re
import shlex
import sys
from collections import Counter
from pathlib import Path

import click

from benchmarks.commands import scratch
from farm import Farm
from farm.records import Result

RUNNER = shlex.join([sys.executable, "-m", "workers.runners.qemu"])
PASSED, NO_KERNEL = "passed", "the firmware lacks a kernel"


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--target", default="corstone-300")
@click.option("--db", help="A store that may hold the tunes already.  [default: a new one]")
@click.option("-j", "--jobs", type=int)
def main(folder: Path, names: tuple[str, ...], target: str, db: str | None, jobs: int | None) -> None:
    models = [folder / f"{name}.tflite" for name in names] or sorted(folder.glob("*.tflite"))
    endings: Counter[str] = Counter()
    with scratch() as empty, Farm(db or empty / "farm.db", "", runner=RUNNER, concurrency=jobs) as farm:
        for model in models:
            for goal in ("cycles", "sram"):
                [tuned] = farm.tune(model, target, goal=goal)
                ending, detail = _run(farm, tuned)
                endings[ending] += 1
                click.echo(f"{model.stem:34}{goal:8}{tuned.scheduled_by or '':6}{ending}: {detail}")
    click.echo("\n".join(f"{count:4} {ending}" for ending, count in endings.most_common()))


def _run(farm: Farm, tuned: Result) -> tuple[str, str]:
    if not tuned.artifact:
        return f"no build ({tuned.status})", tuned.error or ""
    [sample] = farm.run_on_device(tuned.artifact, target=tuned.target)
    error = sample.result.error or ""
    if sample.run and not error:
        return PASSED, f"{sample.run.result.arena_bytes:,} bytes used, {tuned.cpu_ops} operators on the CPU"
    if missing := re.search(r"(?:for builtin opcode '|from op code )(\w+)", error):
        return NO_KERNEL, missing[1].replace("CUSTOM", "a custom operator")
    return "WRONG OUTPUTS" if sample.run else "FAILED", error


if __name__ == "__main__":
    main()
