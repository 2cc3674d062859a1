"""Following and controlling work. A batch is the requests of one command."""

from farm.api.outputs import check_output
from farm.api.session import PathLike, Session
from farm.records import Result
from farm.scheduler.waiting import WATCH_SECONDS
from farm.store import activity, batches
from farm.store.activity import Attempt, BatchInfo, JobInfo, WorkerInfo


class Control(Session):
    def batches(self, limit: int = 20) -> list[BatchInfo]:
        """The latest batches and all that are unfinished, newest first."""
        with self.store.read() as db:
            return activity.list_batches(db, limit)

    def current_batches(self) -> list[int]:
        """The ids of the unfinished batches, or else of the latest that built or tuned."""
        with self.store.read() as db:
            latest = activity.latest_builds(db)
            return activity.unfinished_batches(db) or ([latest] if latest else [])

    def jobs(self, batch: int) -> list[JobInfo]:
        with self.store.read() as db:
            return activity.list_jobs(db, batch)

    def logs(self, batch: int, job: int | None = None) -> list[Attempt]:
        """Each attempt at a batch's jobs: who made it, how it ended and what it printed."""
        with self.store.read() as db:
            return activity.list_attempts(db, batch, job)

    def workers(self) -> list[WorkerInfo]:
        with self.store.read() as db:
            return activity.live_workers(db)

    def cancel(self, batch: int) -> int:
        """Stop a batch's jobs, except those that another batch needs, and say how many were stopped."""
        with self.store.write() as db:
            return batches.cancel(db, batch)

    def retry(self, batch: int, *, output: PathLike | None = None, detach: bool = False) -> list[Result]:
        """Run a batch's failed and cancelled requests again, and give the results of all.

        A sweep's run is updated in its place. Any other batch is repeated as a new one.
        """
        check_output(output)
        with self.store.write() as db:
            again = batches.retry(db, self.toolchain, batch, self._micros(db))
            batches.watch(db, again, WATCH_SECONDS)
        return self._collect(again, output, detach)
