"""The pool that a command runs for itself when there is no broker."""

from collections.abc import Iterator
from contextlib import contextmanager

from farm.settings import Settings
from farm.spec.errors import UnavailableError
from farm.store.activity import Progress
from farm.store.database import Store
from farm.store.devices import stranded_targets
from farm.toolchain import Toolchain
from workers.devices.command import RunnerCommand
from workers.pool import DeviceOffer, Pool


class LocalPool(Pool):
    def pause(self, progress: Progress) -> None:
        if not self.ran_dry.wait(0.25) and progress.queued:
            self.wake()  # a command that shares this batch's jobs may have queued some
        self.ran_dry.clear()
        if self.obstacle:
            raise UnavailableError(self.obstacle)
        if self._batch and not (self._device or progress.running):
            with self._store.read() as db:
                if stranded := stranded_targets(db, self._batch, set()):
                    raise UnavailableError(f"Measuring on {', '.join(stranded)} needs --runner COMMAND.")


@contextmanager
def local_pool(
    store: Store, settings: Settings, toolchain: Toolchain, batch: int, runner: str | None
) -> Iterator[LocalPool]:
    """A pool for one batch. On Ctrl-C its jobs go back to the queue, where the same command finds them."""
    device = None if runner is None else DeviceOffer(RunnerCommand.parse(runner, settings.job_timeout), {})
    pool = LocalPool(store, settings, toolchain, batch=batch, device=device)
    pool.start()
    try:
        yield pool
    finally:
        pool.stop()
