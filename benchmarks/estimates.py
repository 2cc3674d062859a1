"""Our estimate and Vela's, beside the cycle counts that others have published.

python -m benchmarks.estimates FOLDER --vela VELA_5_0_0 [--vela VELA_3_2_0 --vela VELA_3_1_0]

Each --vela is the command of an older Vela, which builds a model as it was measured. Rows whose file or whose
Vela is missing are named and left out. docs/benchmarks.md says where the counts and FOLDER's files come from.
"""

import csv
import re
import statistics
import subprocess
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click
from msgspec.structs import replace

from benchmarks.commands import scratch
from examples.builder import ModelBuilder
from farm.spec.target import Target
from farm.targets import named_target, vela_target
from workers.npu.commands import Command
from workers.npu.cost.stream import estimate_streams
from workers.npu.decode import decode
from workers.npu.payload import unpack_payload
from workers.pipeline.formats.images import read_image
from workers.pipeline.system import system_of

COUNTS = Path(__file__).with_name("published_counts.csv")
CONFIG = "default_vela.ini"
_SINGLE_LAYER = re.compile(r"(conv|dw)(\d)x\d_(\d+)x(\d+)")
_LAYER_DEPTH = 128


class Count(NamedTuple):
    """A row of the table."""

    group: str
    use: str  # whether it shaped the model or was held out
    source: str
    model: str
    accelerator: str  # or a board, whose vendor published the command stream
    system_config: str
    memory_mode: str
    read_latency: str  # of the external memory as it was measured, where the system config says otherwise
    write_latency: str
    vela_version: str
    vela_cycles: str  # as published, which shows that the build is the same
    cycles: str


class Rebuilt(NamedTuple):
    streams: list[list[Command]]
    target: Target
    vela_cycles: int | None


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--vela", "commands", multiple=True, metavar="COMMAND")
def main(folder: Path, commands: tuple[str, ...]) -> None:
    velas = {subprocess.check_output([each, "--version"], text=True).strip(): each for each in commands}
    with COUNTS.open(newline="") as file:
        counts = [Count(**row) for row in csv.DictReader(file)]
    errors: dict[tuple[str, str], list[list[float | None]]] = defaultdict(list)
    click.echo("| group | use | model | target | latency | counted | ours | ours as configured | Vela's |")
    for count in counts:
        try:
            build = _rebuilt(count, folder, velas)
        except FileNotFoundError as missing:
            click.echo(f"Left out, {count.model} on {count.accelerator}: {missing}", err=True)
            continue
        targets = _as_measured(build.target, count), build.target
        ours = [estimate_streams(build.streams, system_of(target)).cycles for target in targets]
        ratios = [cycles and cycles / int(count.cycles) for cycles in (*ours, build.vela_cycles)]
        for use in (count.use, "all"):
            errors[count.group, use].append([ratio and abs(ratio - 1) for ratio in ratios])
        cells = [count.group, count.use, count.model, count.accelerator, count.read_latency]
        _print_row(*cells, f"{int(count.cycles):,}", *(f"{each:.2f}" if each else "" for each in ratios))
    click.echo("\n| group | use | counts | mean error: ours | ours as configured | Vela's |")
    for (group, use), rows in sorted(errors.items()):
        columns = [[each for each in column if each is not None] for column in zip(*rows, strict=True)]
        _print_row(
            group, use, str(len(rows)), *(f"{statistics.mean(each):.1%}" if each else "" for each in columns)
        )


def _print_row(*cells: str) -> None:
    click.echo(f"| {' | '.join(cells)} |")


def _as_measured(target: Target, count: Count) -> Target:
    """The target with the limits that the FVP's timing adapters had, where the kit's file gives others."""
    if target.family == "u65":  # the kit's file leaves out the requests in flight, and Vela's own has them
        return vela_target(count.accelerator, [], count.system_config, count.memory_mode).target
    if not count.read_latency:
        return target
    sram, external = target.ports
    timed = replace(external, read_latency=int(count.read_latency), write_latency=int(count.write_latency))
    return replace(target, ports=(sram, timed))


def _rebuilt(count: Count, folder: Path, velas: dict[str, str]) -> Rebuilt:
    if not count.vela_version:
        source = (folder / f"{count.model}_command_stream.c").read_text()
        payload = unpack_payload(bytes.fromhex("".join(re.findall(r"\b0x(\w\w)\b", source))))
        target = named_target(count.accelerator, count.memory_mode).target
        return Rebuilt([decode(payload.commands, payload.accelerator)], target, None)
    if count.vela_version not in velas:
        raise FileNotFoundError(f"no --vela is version {count.vela_version}")
    sections = count.system_config, count.memory_mode
    build = _compiled(velas[count.vela_version], folder, count.model, count.accelerator, *sections)
    if count.vela_cycles and build.vela_cycles != int(count.vela_cycles):
        raise click.ClickException(
            f"{count.model} on {count.accelerator} is not the build that was measured."
        )
    return build


@cache
def _compiled(vela: str, folder: Path, model: str, accelerator: str, system: str, mode: str) -> Rebuilt:
    source = _single_layer(model) or (folder / f"{model}.tflite").read_bytes()
    target = vela_target(accelerator, [folder / CONFIG], system, mode).target
    flags = ["--accelerator-config", accelerator, "--system-config", system, "--memory-mode", mode]
    with scratch() as output:
        (output / "model.tflite").write_bytes(source)
        flags += ["--config", str(folder / CONFIG), "--optimise", "Performance", "--output-dir", str(output)]
        subprocess.run([vela, output / "model.tflite", *flags], check=True, stdout=subprocess.DEVNULL)
        (summary,) = csv.DictReader(next(output.glob("*_summary_*.csv")).read_text().splitlines())
        program = read_image((output / "model_vela.tflite").read_bytes())
    streams = [stream.commands for stream in program.streams.values()]
    return Rebuilt(streams, target, int(float(summary["cycles_total"])))


def _single_layer(name: str) -> bytes | None:
    """The study's layer of this name, with weights of our own."""
    if not (match := _SINGLE_LAYER.fullmatch(name)):
        return None
    window, height, width = map(int, match.groups()[1:])
    net = ModelBuilder(0)
    source = net.input((1, height, width, _LAYER_DEPTH))
    return net.build(
        net.depthwise(source, window) if match[1] == "dw" else net.conv(source, _LAYER_DEPTH, window)
    )


if __name__ == "__main__":
    main()
