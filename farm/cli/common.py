"""Options and decorators that several commands share."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from farm.cli.group import BROKER_HELP, DB_HELP
from farm.cli.output import print_json
from farm.cli.progress import ProgressDisplay
from farm.spec.errors import NO_TARGET, ModelError
from farm.targets import BUILTIN_TARGETS, NamedTarget, named_target, vela_target

if TYPE_CHECKING:
    from farm import Farm

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

PATH = click.Path(path_type=Path, readable=False)  # one unreadable model must not stop the others

_SETTINGS = ("db", "broker", "concurrency", "job_timeout", "job_memory", "runner")


def options(*decorators: Decorator) -> Decorator:
    """Several options as one decorator."""
    return lambda command: functools.reduce(
        lambda inner, option: option(inner), reversed(decorators), command
    )


_db_option = click.option("--db", metavar="URL", help=DB_HELP)
broker_option = click.option("--broker", metavar="URL", help=BROKER_HELP)
_job_options = options(
    broker_option,
    click.option(
        "-j",
        "--concurrency",
        "--jobs",
        type=click.IntRange(1),
        metavar="N",
        help="Jobs to run here at once.  [default: one a core]",
    ),
    click.option("--job-timeout", type=float, metavar="SECONDS", help="For a job run here.  [default: 900]"),
    click.option("--job-memory", metavar="SIZE", help="For a job run here.  [default: 8GiB]"),
    click.option(
        "--runner", metavar="COMMAND", help="Runs models on a device here, as farm-runner-qemu does."
    ),
)
output_option = click.option(
    "-o",
    "--output-dir",
    "output",
    type=PATH,
    default="output",
    metavar="DIR",
    help="Files go to DIR/TARGET/, or one build to a .tflite, .pte or .npz file.  [default: output]",
)
detach_option = click.option("--detach", is_flag=True, help="Queue the work and return at once.")


def with_farm(*, runs_jobs: bool = False, warm_up: str | None = None) -> Decorator:
    """Add the settings' flags to a command, and pass it an open Farm as its first argument.

    `warm_up` names a kind of job that the command is likely to run here.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> Any:
            own = {name: arguments.pop(name, None) for name in _SETTINGS}
            with opened_farm(own, None if arguments.get("detach") else warm_up) as farm:
                try:
                    return command(farm, **arguments)
                except ModelError as error:  # a result, which a script expects to find in the JSON
                    if arguments.get("as_json") or arguments.get("format") == "json":
                        print_json({"status": "failed", "error": str(error)})
                    raise

        return _db_option(_job_options(run) if runs_jobs else run)

    return decorate


@contextmanager
def opened_farm(own: dict[str, Any], warm_up: str | None) -> Iterator["Farm"]:
    """A Farm with a command's own settings, or else those given before its name, that shows progress."""
    root = click.get_current_context().find_root().params
    settings = {name: root.get(name) if own.get(name) is None else own[name] for name in _SETTINGS}
    with ExitStack() as stack:
        display = stack.enter_context(ProgressDisplay())
        if warm_up:
            _warm_up(stack, warm_up, settings)
        from farm.client import Farm

        yield stack.enter_context(Farm(**settings, on_progress=display.show))


def _warm_up(stack: ExitStack, kind: str, settings: dict[str, Any]) -> None:
    from farm.settings import Settings
    from farm.toolchain import data_plane

    if not Settings.load(broker=settings["broker"], db=settings["db"]).broker:
        stack.enter_context(data_plane("warm_up")(kind))


def log_to_stderr() -> None:
    """Set up a service's log. Other commands leave logging alone, which prints bare warnings."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for package in ("farm", "workers"):
        logging.getLogger(package).setLevel(logging.INFO)


def complete_target(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    return [name for name in BUILTIN_TARGETS if name.startswith(start)]


target_filter = click.option(
    "-t",
    "--target",
    metavar="NAME",
    shell_complete=complete_target,
    help="Only this target; * is a wildcard.",
)
selection = options(
    click.argument("reference", required=False, metavar="[ARTIFACT|RUN]"),
    click.option("-m", "--model", metavar="NAME", help="Only this model; * is a wildcard."),
    target_filter,
)
ranking_options = options(
    click.option("--best", is_flag=True, help="The fastest build with the latest one's interface."),
    click.option("--fits", metavar="SIZE", help="The best within this SRAM, reserve included."),
)


def target_options(command: Command, optional: bool = False) -> Command:
    """Add -t and Vela's four flags, and pass the command the `targets` that they name.

    If they are `optional` and name no accelerator, it gets none, and the `memory_mode`.
    """

    @options(
        click.option(
            "-t",
            "--target",
            "names",
            multiple=True,
            metavar="TARGET",
            shell_complete=complete_target,
            help="An accelerator or a board: see farm targets.",
        ),
        click.option("--accelerator-config", metavar="NAME", help="As in Vela, in place of -t."),
        click.option(
            "--config", type=click.Path(), multiple=True, metavar="FILE", help="As in Vela: an .ini file."
        ),
        click.option("--system-config", metavar="NAME", help="As in Vela."),
        click.option("--memory-mode", metavar="NAME", help="As in Vela; also beside -t."),
    )
    @functools.wraps(command)
    def run(*args: Any, names: tuple[str, ...], **arguments: Any) -> Any:
        flags = [
            arguments.pop(name) for name in ("accelerator_config", "config", "system_config", "memory_mode")
        ]
        if optional and not names and not any(flags[:-1]):
            return command(*args, targets=None, memory_mode=flags[-1], **arguments)
        return command(*args, targets=_targets(names, flags), **arguments)

    return run


def _targets(names: tuple[str, ...], vela_flags: list[Any]) -> list[NamedTarget]:
    *hardware_flags, memory_mode = vela_flags
    if names and any(hardware_flags):
        raise click.UsageError("Give either -t or Vela's --accelerator-config and its companions, not both.")
    if not names and any(vela_flags):
        return [vela_target(*vela_flags)]
    if not names:
        raise click.UsageError(NO_TARGET)
    return [named_target(name, memory_mode) for name in names]
