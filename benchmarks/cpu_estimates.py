"""The CPU estimate of each model's build, beside the instructions that Arm's firmware takes under QEMU.

usage: python -m benchmarks.cpu_estimates FOLDER [NAME]...
"""

from pathlib import Path

import click

from benchmarks.cpu_rates.__main__ import TARGET, assignment_for
from farm.spec.errors import FarmError
from farm.spec.options import VelaOptions
from workers.pipeline.cpu.estimate import estimate_cpu, operator_cycles
from workers.pipeline.formats.images import is_compiled, read_image
from workers.pipeline.repair.settle import settle
from workers.runners.qemu import run_in_qemu


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
def main(folder: Path, names: tuple[str, ...]) -> None:
    """Only builds with operators on the CPU count. A file that is already compiled is taken as it is."""
    errors = []
    for path in [folder / f"{name}.tflite" for name in names] or sorted(folder.glob("*.tflite")):
        try:
            file = path.read_bytes()
            file = file if is_compiled(file) else settle(file, TARGET, VelaOptions(), False).build.file
            if not (image := read_image(file)).host_steps:
                continue
            counted = run_in_qemu(assignment_for(file), count_instructions=True).result.cpu_instructions
        except FarmError as error:
            click.echo(f"{path.stem:36}not run: {str(error)[-110:]}")
            continue
        # The firmware runs only a first inference, which has the CALL_ONCE subgraph in it.
        once = [operator for graph in image.model.subgraphs[1:] for operator in graph.operators]
        estimate = estimate_cpu(image)
        cycles = estimate.cycles + sum(filter(None, map(operator_cycles, once)))
        errors.append(float("inf") if estimate.unpriced else cycles / counted - 1)
        click.echo(
            f"{path.stem:36}{counted:12,}{cycles:12,}{errors[-1]:+8.1%}  {' '.join(estimate.unpriced)}"
        )
    click.echo(f"{sum(abs(error) <= 0.25 for error in errors)} of {len(errors)} are within 25%.")


if __name__ == "__main__":
    main()
