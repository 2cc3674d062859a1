"""Progress on standard error: a bar on a terminal, and an occasional line in a log."""

import sys
import time
from typing import TYPE_CHECKING, Self

import click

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
            text = f"{progress.finished} of {progress.total} jobs done, {progress.running} running"
            if sys.stderr.isatty():
                self._draw(progress, text)
            else:
                click.echo(text, err=True)
                self._due = time.monotonic() + _LINE_SECONDS

    def _draw(self, progress: "Progress", text: str) -> None:
        if self._bar is None:
            from rich import console
            from rich import progress as bars

            columns = bars.BarColumn(30), "{task.description}", bars.TimeElapsedColumn()
            terminal = console.Console(stderr=True)
            self._bar = bars.Progress(*columns, console=terminal, transient=True, refresh_per_second=2)
            self._bar.add_task(text)
            self._bar.start()
        self._bar.update(
            self._bar.task_ids[0], completed=progress.finished, total=progress.total, description=text
        )

    def _clear(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
