"""Run a claimed job in a child process, answer its questions, and commit how it ended."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import Connection

from farm.scheduler.waiting import persist
from farm.settings import Settings
from farm.spec.errors import DamagedBlobError, UnavailableError
from farm.spec.jobs import Failure, Outcome, Products
from farm.store import leases
from farm.store.blobs import read_blob
from farm.store.block_configs import find_block_records
from farm.store.database import Store
from farm.store.leases import Claim
from farm.store.verdicts import device_failures
from farm.targets import format_size
from workers.devices.command import RunnerCommand
from workers.jobs import KINDS
from workers.linux import SIGNALS_FROM_OUTSIDE, how_it_ended, resident_bytes
from workers.process import ChildProcess, start_child
from workers.protocol import Done, FindDeviceFailure, FindRecords, FromChild, Gather, ReadBlob, Start

T = TypeVar("T")

# Regor leaks a little with each compile, and a large model leaves a large heap.
_JOBS_PER_CHILD = 500
_IDLE_CHILD_BYTES = 2**30

_INTERRUPTED = Failure("cancelled", "Interrupted.")
_KILLED = Failure("lost", "The job's process was killed from outside, as when a machine runs out of memory.")

log = logging.getLogger(__name__)


class Slot:
    """One slot of a pool. One thread calls `drain`; others may call `enforce_limits` and `interrupt`."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        toolchain: str,
        give_up: threading.Event,
        runner: RunnerCommand | None = None,
    ) -> None:
        self.runner = runner  # if it has one, it takes only jobs that need its device
        self._store = store
        self._settings = settings
        self._toolchain = toolchain
        self._give_up = give_up
        self._lock = threading.Lock()
        self._child: ChildProcess | None = None
        self._deadline: float | None = None  # set while the child is at work
        self._killed_for: Failure | None = None
        self.claim: Claim | None = None

    def drain(self, take: Callable[[Connection], Claim | None], on_queued: Callable[[], None]) -> None:
        """Run jobs until `take` has no more. `on_queued` is called when that may have queued others."""
        try:
            self.claim = self._write(take)
            while self.claim:
                queued, self.claim = self._run(self.claim, take)
                if queued:
                    on_queued()
        except Exception:
            self.claim = None  # its lease will run out
            self.close()
            raise

    def enforce_limits(self) -> None:
        with self._lock:
            if self._deadline is None or self._child is None:
                return
            seconds, memory = self._settings.job_timeout, self._settings.job_memory
            if time.monotonic() > self._deadline:
                message = f"The job was stopped after {seconds:g} s. For a large model, raise --job-timeout."
                self._kill(Failure("timeout", message))
            elif resident_bytes(self._child.process.pid) > memory:
                message = f"The job needed over {format_size(memory)} of memory. Raise --job-memory."
                self._kill(Failure("memory", message))

    def interrupt(self, claim: Claim | None) -> None:
        with self._lock:
            if claim is self.claim and self._deadline is not None:
                self._kill(_INTERRUPTED)

    def close(self) -> None:
        with self._lock:
            child, self._child = self._child, None
        if child:
            child.close()

    def _kill(self, failure: Failure) -> None:
        if self._child:
            self._killed_for = self._killed_for or failure
            self._child.kill()

    def _run(self, claim: Claim, take: Callable[[Connection], Claim | None]) -> tuple[bool, Claim | None]:
        def commit_and_take(done: Done | None, output: str) -> tuple[bool, Claim | None]:
            return self._write(lambda db: (done is None or _commit(db, claim, done, output), take(db)))

        try:
            done, output = self._execute(claim)
            log.info("Job %d (%s): %s", claim.job, claim.kind, _describe(done))
            return commit_and_take(done, output)
        except UnavailableError:
            raise
        except Exception as error:
            self.close()
            log.exception("Job %d could not be run or stored", claim.job)
            message = f"A fault in npu-farm ({type(error).__name__}). The worker's log has the details."
            return commit_and_take(_failed(Failure("bug", message)), "")

    def _execute(self, claim: Claim) -> tuple[Done | None, str]:
        """How the job ended, or None if it is suspended, and what it printed."""
        child = self._ready_child()
        with self._lock:
            # A device's job times its runner itself, and may first have to wait its turn.
            self._deadline = math.inf if self.runner else time.monotonic() + self._settings.job_timeout
        try:
            done = self._converse(child, claim)
        except DamagedBlobError as error:
            done = _failed(Failure("damaged", str(error)))
        except EOFError:
            done = _failed(self._killed_for or _death(child.process.wait()))
        finally:
            with self._lock:
                self._deadline = None
        output, died = child.take_log(), child.process.returncode is not None
        cause = done.outcome.failure.cause if done and done.outcome.failure else None
        if died or self._killed_for or cause in ("memory", "damaged", "bug") or _is_worn(child):
            self.close()
        if died and cause == "crash" and child.jobs_started > 1:
            # An earlier model may have done the harm: only a fresh child can tell.
            return self._execute(claim)
        return done, output

    def _ready_child(self) -> ChildProcess:
        if self._child and self._child.process.poll() is not None:
            self.close()
        self._child = self._child or start_child()
        self._child.jobs_started += 1
        self._killed_for = None
        return self._child

    def _converse(self, child: ChildProcess, claim: Claim) -> Done | None:
        reply: object = Start(KINDS[claim.kind], claim.args, claim.memo, self.runner)
        while True:
            child.channel.send(reply)
            if reply is None:
                return None
            message: FromChild = child.channel.receive(FromChild)
            if isinstance(message, Done):
                return message
            reply = self._answer(claim, message)

    def _answer(self, claim: Claim, question: ReadBlob | FindRecords | FindDeviceFailure | Gather) -> object:
        match question:
            case ReadBlob(blob):
                return self._persist(lambda: read_blob(self._store, blob))
            case FindRecords(signatures):
                return self._read(lambda db: find_block_records(db, self._toolchain, signatures))
            case FindDeviceFailure(file, target):
                # A list, since a bare None would tell the child that it is suspended.
                return self._read(lambda db: device_failures(db, file, target))
            case Gather(calls, products):
                keys = [call.key(self._toolchain) for call in calls]
                outcomes = self._read(lambda db: leases.recall(db, claim, keys, products))
                if outcomes is None:
                    outcomes = self._write(lambda db: leases.gather(db, claim, calls, products), shared=False)
                claim.memo.update(products.memo)
                for outcome in outcomes or ():
                    if outcome.failure and outcome.failure.cause == "damaged":
                        raise DamagedBlobError(outcome.failure.message)
                return outcomes

    def _read(self, query: Callable[[Connection], T]) -> T:
        def look() -> T:
            with self._store.read() as db:
                return query(db)

        return self._persist(look)

    def _write(self, change: Callable[[Connection], T], shared: bool = True) -> T:
        def transact() -> T:
            with self._store.write(shared=shared) as db:
                return change(db)

        return self._persist(transact)

    def _persist(self, action: Callable[[], T]) -> T:
        return persist(action, self._settings.patience, self._give_up)


def _commit(db: Connection, claim: Claim, done: Done, output: str) -> bool:
    """Store how a job ended, and return whether that queued a job."""
    failure = done.outcome.failure
    if failure is _INTERRUPTED:
        leases.release(db, claim)
    elif failure and (failure is _KILLED or failure.cause == "damaged"):
        leases.lose(db, claim, failure, output)
    elif failure and failure.cause == "device" and leases.pass_on(db, claim, f"{output}\n{failure.message}"):
        log.warning("Job %d goes to another device. %s", claim.job, failure.message)
    else:
        return leases.finish(db, claim, done.outcome, done.products, output)
    return True


def _death(exit_code: int) -> Failure:
    how = how_it_ended(exit_code)
    if how in SIGNALS_FROM_OUTSIDE:
        return _KILLED
    return Failure(
        "crash", f"Native code crashed on this model ({how}). The file may be damaged: export it again."
    )


def _failed(failure: Failure) -> Done:
    return Done(Outcome(failure=failure), Products())


def _describe(done: Done | None) -> str:
    if done is None:
        return "waiting for sub-jobs"
    return done.outcome.failure.cause if done.outcome.failure else "ok"


def _is_worn(child: ChildProcess) -> bool:
    return child.jobs_started >= _JOBS_PER_CHILD or resident_bytes(child.process.pid) > _IDLE_CHILD_BYTES
