"""The `farm` command. A subcommand's module is imported only when it is used."""

from pkgutil import resolve_name
from typing import Any, NoReturn

import click

from farm.spec.errors import FarmError, UnavailableError, UsageError
from farm.spelling import unknown

# Section, then name, then the command within this package and its line in `farm --help`.
SECTIONS: dict[str, dict[str, tuple[str, str]]] = {
    "Compile": {
        "build": ("build:build", "Compile models with Vela's schedule."),
        "tune": ("build:tune", "Search for the fastest or smallest build."),
        "vela": ("vela:vela", "Stand in for the vela command, and tune."),
        "check": ("check:check", "Show where each operator runs, and why."),
        "verify": ("check:verify", "Check a compiled file against its source model."),
        "inspect": ("inspect:inspect", "Show what a compiled file needs and costs."),
        "run": ("evaluate:run", "Simulate a compiled file on your inputs."),
        "eval": ("evaluate:evaluate", "Score a compiled file on a data set."),
        "targets": ("query:targets", "List the built-in accelerators and boards."),
    },
    "Sweeps": {
        "sweep": ("sweep:sweep", "Run a manifest of models and targets."),
        "schedule": ("sweep:schedule", "Have the scheduler run a manifest."),
        "diff": ("diff:diff", "Compare two runs, two artifacts, or a run and a baseline."),
        "baseline": ("diff:baseline", "Write a run's figures as a file to commit."),
        "report": ("export:report", "Write an HTML page for a run or an artifact."),
    },
    "Results": {
        "artifacts": ("query:artifacts", "List stored builds."),
        "show": ("query:show", "Show an artifact and how to reproduce it."),
        "layers": ("query:layers", "List an artifact's layers, or the slowest of all."),
        "get": ("export:get", "Write an artifact as its own file, raw or C."),
        "cmake": ("vela:cmake", "Print the path of the CMake module."),
        "sql": ("query:sql", "Query the store."),
        "measure": ("measure:measure", "Run a build on a device, or record its measured cycles."),
        "pin": ("upkeep:pin", "Keep an artifact whatever gc is told."),
        "gc": ("upkeep:gc", "Prune the store by age or size."),
    },
    "Work": {
        "jobs": ("control:jobs", "List batches, or the jobs of one."),
        "wait": ("control:wait", "Wait for batches and show their results."),
        "logs": ("control:logs", "Show each attempt at a batch's jobs."),
        "cancel": ("control:cancel", "Withdraw batches."),
        "retry": ("control:retry", "Run a batch's failed requests again."),
        "workers": ("control:workers", "List the live workers."),
    },
    "Services": {
        "worker": ("services:worker", "Run jobs for the farm."),
        "scheduler": ("services:scheduler", "Fire schedules and recover lost jobs."),
        "serve": ("services:serve", "Serve read-only web pages."),
        "db": ("upkeep:db", "Migrate the store."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}

DB_HELP = "SQLite or PostgreSQL URL.  [env: FARM_DB]"
BROKER_HELP = "Redis URL; with none, jobs run here.  [env: FARM_BROKER]"


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(f"farm.cli.{COMMANDS[cmd_name][0]}") if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:  # click suggests only loaded commands
            ctx.fail(unknown("command", args[0], COMMANDS))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:9}", summary) for name, (_, summary) in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FarmError as error:
            _fail(ctx, str(error), 2 if isinstance(error, UsageError | UnavailableError) else 1)
        except OSError as error:
            if error.filename is None:  # such as a closed pipe, which click handles
                raise
            _fail(ctx, f"Cannot use {error.filename}: {error.strerror}.", 2)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Finished work is stored, and the same command resumes.", err=True)
            ctx.exit(130)


def _fail(context: click.Context, message: str, exit_code: int) -> NoReturn:
    from farm.cli.output import printable

    click.echo(f"Error: {printable(message)}", err=True)
    context.exit(exit_code)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--db", metavar="URL", help=DB_HELP)
@click.option("--broker", metavar="URL", help=BROKER_HELP)
@click.option("-j", "--concurrency", type=click.IntRange(1), metavar="N", help="Jobs to run here at once.")
@click.version_option(package_name="npu-farm")
def cli(**_settings: Any) -> None:
    """A build farm for neural networks on Arm Ethos-U NPUs.

    \b
    Example:
      farm tune kws.tflite -t ethos-u55-128 --sram 12KiB
    """
