"""Runs and artifacts as pages for people to read."""

from pathlib import Path

from sqlalchemy import Connection

from farm.api.querying import Querying
from farm.api.selecting import built, find_run
from farm.api.session import PathLike
from farm.api.sweeping import explained
from farm.files import write_atomically
from farm.store import history
from farm.sweep.compare import DEFAULT_THRESHOLD, since

TREND_RUNS = 30
CHARTED_BUILDS = 60


class Reporting(Querying):
    def report(
        self,
        reference: str | None = None,
        *,
        model: str | None = None,
        target: str | None = None,
        best: bool = False,
        fits: int | str | None = None,
        threshold: float = DEFAULT_THRESHOLD,
        output: PathLike = "report.html",
    ) -> Path:
        """Write the page for a run, by default the latest, or for one artifact."""
        from farm.report.html import artifact_page

        page = None
        if not (model or target or best or fits is not None):
            with self.store.read() as db:
                if run := find_run(db, reference) if reference else history.latest_run(db):
                    page = _run_page(db, run, threshold)
        page = page or artifact_page(self.show(reference, model=model, target=target, best=best, fits=fits))
        write_atomically(Path(output), page.encode())
        return Path(output)


def _run_page(db: Connection, run_id: int, threshold: float) -> str:
    from farm.report.html import run_context, run_page

    run = history.read_run(db, run_id)
    earlier = [history.read_run(db, each) for each in history.earlier_runs(db, run, TREND_RUNS - 1)]
    comparison = since(earlier, run, threshold)
    details = history.read_details(db, built(run.entries)[:CHARTED_BUILDS])
    runs, yardsticks = [*reversed(earlier), run], history.read_yardsticks(db, run_id)
    return run_page(run_context(runs, yardsticks, comparison and explained(db, comparison), details))
