"""The pool that a command runs for itself when there is no broker."""

from collections.abc import Iterator
from contextlib import contextmanager

from farm.settings import Settings
from farm.spec.errors import UnavailableError
from farm.store.activity import Progress
from farm.store.database import Store
from farm.toolchain import Toolchain
from workers.pool import Pool


class LocalPool(Pool):
    def pause(self, progress: Progress) -> None:
        if not self.ran_dry.wait(0.25) and progress.queued:
            self.wake()  # a command that shares this batch's jobs may have queued some
        self.ran_dry.clear()
        if self.obstacle:
            raise UnavailableError(self.obstacle)


@contextmanager
def local_pool(store: Store, settings: Settings, toolchain: Toolchain, batch: int) -> Iterator[LocalPool]:
    """On Ctrl-C the running jobs go back to the queue, where the same command finds them."""
    pool = LocalPool(store, settings, toolchain, batch=batch)
    pool.start()
    try:
        yield pool
    finally:
        pool.stop()
