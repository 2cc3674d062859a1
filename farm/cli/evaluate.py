"""farm run and farm eval."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import asdict

from farm.cli.common import PATH, with_farm
from farm.cli.output import Column, json_option, print_json, print_table, print_text
from farm.spec.scores import Evaluation, OutputError

if TYPE_CHECKING:
    from farm import Farm

_MOST_PRINTED = 16


def _in_steps(error: OutputError) -> str | None:
    return f"{error.largest / error.step:.0f}" if error.step else None


_ERROR_COLUMNS = (
    Column("output", "name"),
    Column("largest error", lambda error: f"{error.largest:.4g}", right=True),
    Column("in steps", _in_steps, right=True),
    Column("mean error", lambda error: f"{error.mean:.4g}", right=True),
    Column("relative RMS", lambda error: f"{error.relative:.2%}", right=True),
)


@click.command()
@click.argument("file", metavar="FILE|ARTIFACT")
@click.option(
    "--input", "inputs", type=PATH, required=True, metavar="X.npy", help="Or an .npz, for several inputs."
)
@click.option("-o", "--output", type=PATH, metavar="Y.npz", help="Holds output_0 and so on.")
@click.option("--real", is_flag=True, help="Dequantise the outputs.")
@click.option("--keep-state", is_flag=True, help="Run the samples as consecutive inferences.")
@json_option
@with_farm(runs_jobs=True, warm_up="run")
def run(farm: "Farm", as_json: bool, **request: Any) -> None:
    """Simulate a compiled file on one sample, or on a stack of them.

    Floats are real values, and integers are as the model stores them.

    \b
    Example:
      farm run kws_vela.tflite --input sample.npy -o outputs.npz
    """
    outputs = {f"output_{number}": each for number, each in enumerate(farm.simulate(**request))}
    if as_json:
        print_json({name: values.tolist() for name, values in outputs.items()})
        return
    for name, values in outputs.items():
        shown = " ".join(f"{each:g}" for each in values.flat[:_MOST_PRINTED].tolist())
        print_text(
            f"{name}, {values.dtype} {list(values.shape)}: {shown}{' ...' * (values.size > _MOST_PRINTED)}"
        )
    print_text(f"Wrote {request['output']}." if request["output"] else "To keep them, add -o FILE.npz.")


@click.command("eval")
@click.argument("file", metavar="FILE|ARTIFACT")
@click.option("--data", type=PATH, required=True, metavar="D.npz", help="Samples, with or without labels.")
@click.option("--labels", type=PATH, metavar="L.npy", help="Indices or one-hot rows, if --data has none.")
@click.option("-m", "--model", type=PATH, help="The source model, unless this store built the file.")
@click.option("--head", type=click.IntRange(0), metavar="N", help="The output that scores the classes.")
@json_option
@with_farm(runs_jobs=True, warm_up="eval")
def evaluate(farm: "Farm", file: Path, as_json: bool, **request: Any) -> None:
    """Score a compiled file on a data set, beside its source model. The score is stored.

    \b
    Example:
      farm eval kws_vela.tflite --data test.npz
    """
    result = farm.evaluate(file, **request)
    if as_json:
        print_json(asdict(result) | {"output_error": result.output_error})
    else:
        _show(result)


def _show(result: Evaluation) -> None:
    print_text(f"Simulated {result.samples:,} sample{'s' * (result.samples != 1)}.")
    for label, share in (
        ("Top-1 accuracy", result.accuracy),
        ("The source model's", result.source_accuracy),
        ("Agreement on the top class", result.agreement),
    ):
        if share is not None:
            print_text(f"{label}: {share:.2%} ({round(share * result.samples):,})")
    if result.outputs:
        click.echo()
        print_table(result.outputs, _ERROR_COLUMNS)
    for note in result.notes:
        print_text(note)
