"""Taking jobs back from workers that have gone silent."""

import logging
import time

from sqlalchemy import Connection

from farm.store.leases import reap

log = logging.getLogger(__name__)


class Reaper:
    """Requeues the jobs whose leases have run out. It must be called several times a lease.

    A longer gap means that the database was away or busy, so nobody could renew. The workers then get time to
    do so, or every running job would be lost at once.
    """

    def __init__(self, lease: float) -> None:
        self._lease = lease
        self._last_call = self._resume_at = time.monotonic()

    def reap(self, db: Connection) -> int:
        now = time.monotonic()
        if now - self._last_call > 0.75 * self._lease:
            self._resume_at = now + 0.5 * self._lease
        self._last_call = now
        count = reap(db) if now >= self._resume_at else 0
        if count:
            log.info("Took back %d jobs whose workers stopped answering", count)
        return count
