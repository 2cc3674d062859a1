"""farm build and farm tune."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from farm.cli.common import PATH, Command, detach_option, options, output_option, target_options, with_farm
from farm.cli.output import Format, format_options
from farm.cli.results import show_results
from farm.spec.options import VelaOptions, ignored_operators

if TYPE_CHECKING:
    from farm import Farm

int_io_option = click.option(
    "--int-io",
    is_flag=True,
    help="Drop the float conversion at the model's edges. This changes its interface.",
)
_request_options = options(
    click.argument("models", nargs=-1, required=True, type=PATH),
    click.option("--sram", metavar="SIZE", help="Hard limit, such as 24KiB.  [default: a board's own]"),
    click.option("--flash", metavar="SIZE", help="Hard limit."),
    click.option("--reserve", metavar="SIZE", help="The runtime's part of --sram.  [default: an estimate]"),
    click.option("--latency", metavar="TIME", help="Hard limit on the whole model's estimate, such as 30ms."),
    click.option(
        "--cpu-clock", metavar="RATE", help="Such as 400MHz.  [default: a board's own, or the NPU's]"
    ),
    output_option,
    int_io_option,
    click.option("--verify", is_flag=True, help="Check the result on more inputs than usual."),
    click.option(
        "--measure", is_flag=True, help="Run it on a device. A tune chooses by the measured cycles."
    ),
    detach_option,
    format_options,
)


def vela_options(command: Command) -> Command:
    """Add Vela's code-shaping flags, and pass the command their values as `vela`."""

    def flag(*names: str, **attributes: Any) -> Any:
        return click.option(*names, help="As in Vela.", **attributes)

    @options(
        flag("--optimise", type=click.Choice(["Performance", "Size"])),
        flag("--arena-cache-size", type=int, metavar="BYTES"),
        flag("--tensor-allocator", type=click.Choice(["HillClimb", "Greedy", "LinearAlloc"])),
        flag("--cpu-tensor-alignment", type=int, metavar="BYTES"),
        flag("--cop-format", type=click.Choice(["COP1", "COP2"])),
        flag("--separate-io-regions", is_flag=True),
        flag(
            "--experimental-softmax-int16-neg-exp-range",
            "softmax_int16_neg_exp_range",
            type=float,
            metavar="X",
        ),
        flag("--ignore-ops", multiple=True, metavar="OP,..."),
    )
    @functools.wraps(command)
    def run(*args: Any, **arguments: Any) -> Any:
        given = {name: arguments.pop(name, None) for name in VelaOptions.__struct_fields__}
        given["ignore_ops"] = ignored_operators(given["ignore_ops"])
        vela = VelaOptions(**{name: value for name, value in given.items() if value is not None})
        vela.check()
        return command(*args, vela=vela, **arguments)

    return run


@click.command()
@target_options
@_request_options
@vela_options
@with_farm(runs_jobs=True, warm_up="build")
def build(farm: "Farm", models: tuple[Path, ...], format: Format, **request: Any) -> None:
    """Compile each model for each target, with Vela's schedule.

    Operators that Vela would leave on the CPU are first rewritten, where that is exact. A folder means its
    .tflite and .tosa files.

    \b
    Example:
      farm build models/ -t ethos-u55-128 -t ethos-u85-256 --sram 512KiB
    """
    show_results(farm.build(models, **request), format)


@click.command()
@functools.partial(target_options, optional=True)
@_request_options
@click.option(
    "--goal",
    type=click.Choice(["cycles", "sram"]),
    default="cycles",
    help="What to minimise within the limits.  [default: cycles]",
)
@click.option(
    "--scheduler",
    type=click.Choice(["any", "vela"]),
    default="any",
    help="With vela, choose only among streams that Arm's compiler emitted.",
)
@click.option("--keep-input", is_flag=True, help="Leave the input buffer intact.")
@click.option(
    "--resident-weights",
    is_flag=True,
    help="Keep weights in spare SRAM. The firmware must leave the arena alone between inferences.",
)
@click.option(
    "--together", is_flag=True, help="The limits bound all the models, which take turns in one arena."
)
@with_farm(runs_jobs=True)
def tune(farm: "Farm", models: tuple[Path, ...], format: Format, **request: Any) -> None:
    """Search for the best build of each model for each target.

    Vela's own builds are among the candidates. A schedule of ours is handed out only if it passes the hazard
    check and simulates bit for bit like Vela's.

    A file that is already compiled needs no -t. It is rescheduled, and checked against itself alone.

    \b
    Example:
      farm tune resnet.tflite -t ethos-u55-128 --sram 24KiB
    """
    show_results(farm.tune(models, **request), format)
