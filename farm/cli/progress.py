"""Progress on standard error: a bar on a terminal, and an occasional line in a log."""

import sys
import time
from typing import TYPE_CHECKING, Self

import click

from farm.cli.output import printable
from farm.report.wording import some

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

    from farm.store.activity import Progress

_QUIET_SECONDS = 1.0  # quick work shows nothing, and does not import the bar
_LINE_SECONDS = 10.0


class ProgressDisplay:
    def __init__(self) -> None:
        self._due = time.monotonic() + _QUIET_SECONDS
        self._bar: Bar | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._clear()

    def show(self, progress: "Progress") -> None:
        if progress.finished == progress.total:
            self._clear()
        elif time.monotonic() >= self._due:
            doing = f"working on {some(progress.models)}" if progress.models else "queued"
            text = printable(f"{progress.answered} of {progress.requests} done; {doing}")
            if sys.stderr.isatty():
                self._draw(progress, text)
            else:
                click.echo(text, err=True)
                self._due = time.monotonic() + _LINE_SECONDS

    def _draw(self, progress: "Progress", text: str) -> None:
        if self._bar is None:
            from rich import console
            from rich import progress as bars

            words = bars.TextColumn("{task.description}", markup=False)  # a name may look like markup
            columns = bars.SpinnerColumn(), bars.BarColumn(20), bars.TimeElapsedColumn(), words
            terminal = console.Console(stderr=True)
            self._bar = bars.Progress(*columns, console=terminal, transient=True, refresh_per_second=2)
            self._bar.add_task(text)
            self._bar.start()
        self._bar.update(
            self._bar.task_ids[0], completed=progress.answered, total=progress.requests, description=text
        )

    def _clear(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
