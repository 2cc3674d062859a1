"""farm jobs, wait, logs, cancel, retry and workers."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from farm.cli.common import PATH, detach_option, with_farm
from farm.cli.output import (
    Column,
    Format,
    format_options,
    json_option,
    print_json,
    print_rows,
    print_text,
    printable,
)
from farm.cli.results import show_results

if TYPE_CHECKING:
    from farm import Farm

_output_option = click.option(
    "-o", "--output-dir", "output", type=PATH, metavar="DIR", help="Write the artifacts under this folder."
)


def _seconds(job: Any) -> str:
    return (
        f"{(job.finished_at - job.started_at).total_seconds():.1f}"
        if job.started_at and job.finished_at
        else "-"
    )


_BATCH_COLUMNS = (
    Column("batch", lambda batch: str(batch.batch), right=True),
    Column("kind", "kind"),
    Column("name", "name"),
    Column("status", "status"),
    Column("done", lambda batch: f"{batch.requests - batch.unfinished}/{batch.requests}", right=True),
    Column("failed", "failed"),
    Column("submitted (UTC)", "created_at"),
)
_JOB_COLUMNS = (
    Column("job", lambda job: str(job.job), right=True),
    Column("kind", "kind"),
    Column("status", "status"),
    Column("for", lambda job: job.model and f"{job.model} {job.target}"),
    Column("seconds", _seconds, right=True),
    Column("worker", "worker"),
)
_WORKER_COLUMNS = (
    Column("worker", lambda worker: worker.name + (" (local)" if worker.local else "")),
    Column("toolchain", "toolchain"),
    Column("busy", lambda worker: f"{worker.running}/{worker.slots}", right=True),
    Column("since (UTC)", "started_at"),
)
_DEVICE_COLUMNS = (
    Column("device for", lambda worker: ", ".join(worker.devices)),
    Column("runner", "runner"),
    Column("state", lambda worker: "busy" if worker.device_busy else "idle"),
    Column("worker", "name"),
)


@click.command()
@click.argument("batch", type=int, required=False)
@click.option("--limit", type=click.IntRange(1, 10_000), default=20, metavar="N", help="How many batches.")
@format_options
@with_farm()
def jobs(farm: "Farm", batch: int | None, limit: int, format: Format) -> None:
    """List the latest batches, or the jobs of one.

    A batch is what one command asked for. Unfinished batches are always listed.

    \b
    Example:
      farm jobs 12
    """
    from farm.store.activity import BatchInfo, JobInfo

    if batch is None:
        print_rows(
            farm.batches(limit),
            _BATCH_COLUMNS,
            format,
            empty="Nothing has been asked of this store.",
            fields=BatchInfo.__struct_fields__,
        )
    else:
        print_rows(farm.jobs(batch), _JOB_COLUMNS, format, fields=JobInfo.__struct_fields__)


@click.command()
@click.argument("batches", type=int, nargs=-1)
@_output_option
@format_options
@with_farm(runs_jobs=True)
def wait(farm: "Farm", batches: tuple[int, ...], output: Path | None, format: Format) -> None:
    """Wait for batches, and show their results.

    With none named, this waits for all that are unfinished, or else shows the latest builds. With no
    broker, it runs their jobs here.

    \b
    Example:
      farm wait 12 -o output
    """
    chosen = batches or farm.current_batches()
    if output and len(chosen) > 1:
        from farm.api.outputs import check_output

        check_output(output, len(chosen))
    show_results([result for batch in chosen for result in farm.wait(batch, output=output)], format)


@click.command()
@click.argument("batch", type=int)
@click.option("--job", type=int, metavar="ID", help="Only this job.")
@json_option
@with_farm()
def logs(farm: "Farm", batch: int, job: int | None, as_json: bool) -> None:
    """Show each attempt at a batch's jobs: who made it, how it ended, and what it printed.

    \b
    Example:
      farm logs 12
    """
    attempts = farm.logs(batch, job)
    if as_json:
        print_json(attempts)
        return
    for each in attempts:
        seconds = (each.ended_at - each.started_at).total_seconds()
        print_text(
            f"Job {each.job} ({each.kind}) #{each.number} on {each.worker}: {each.ending}, {seconds:.1f} s"
        )
        for line in printable(each.log).splitlines():
            click.echo(f"  {line}")


@click.command()
@click.argument("batches", type=int, nargs=-1, required=True)
@json_option
@with_farm()
def cancel(farm: "Farm", batches: tuple[int, ...], as_json: bool) -> None:
    """Withdraw batches. A job that another batch needs goes on.

    \b
    Example:
      farm cancel 12
    """
    stopped = {batch: farm.cancel(batch) for batch in batches}
    if as_json:
        print_json([{"batch": batch, "jobs_stopped": count} for batch, count in stopped.items()])
    else:
        print_text("\n".join(f"Batch {batch}: {count} jobs stopped." for batch, count in stopped.items()))


@click.command()
@click.argument("batch", type=int)
@_output_option
@detach_option
@format_options
@with_farm(runs_jobs=True)
def retry(farm: "Farm", batch: int, output: Path | None, detach: bool, format: Format) -> None:
    """Run a batch's failed and cancelled requests again.

    A sweep's run is updated in its place. Any other batch is repeated as a new one.

    \b
    Example:
      farm retry 12 --job-timeout 3600 -o output
    """
    show_results(farm.retry(batch, output=output, detach=detach), format)


@click.command()
@format_options
@with_farm()
def workers(farm: "Farm", format: Format) -> None:
    """List the live workers and their devices. A worker takes only the jobs of its own toolchain.

    \b
    Example:
      farm workers
    """
    from farm.store.activity import WorkerInfo

    alive = farm.workers()
    print_rows(
        alive,
        _WORKER_COLUMNS,
        format,
        empty="No worker is running. Start one with: farm worker",
        fields=WorkerInfo.__struct_fields__,
    )
    if format == "table":
        if with_device := [worker for worker in alive if worker.devices]:
            click.echo()
            print_rows(with_device, _DEVICE_COLUMNS, format)
        print_text(f"The toolchain here is {farm.toolchain.id}.")
