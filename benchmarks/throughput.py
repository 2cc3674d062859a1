"""How the farm scales with workers, on its own Redis and PostgreSQL (which flushes each commit to disk).

Run one of:
    python -m benchmarks.throughput tunes ZOO/models   two workers against one, on the tuning set
    python -m benchmarks.throughput queue              64 workers whose jobs only wait
    python -m benchmarks.throughput recovery           from killing a worker to its job's next start
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from sqlalchemy import func, select

from benchmarks.zoo import zoo_models
from farm import Farm
from farm.store.batches import submit
from farm.store.tables import attempts
from tests.support.cluster import Cluster
from tests.support.services import Postgres, Redis, wait_until
from tests.support.toy_jobs import toy

WAIT_SECONDS = 0.01
RUN_UP, STRETCH = 500, 1000  # in jobs


@contextmanager
def new_cluster() -> Iterator[tuple[Cluster, Postgres]]:
    with (
        Postgres(durable=True) as postgres,
        Redis() as redis,
        tempfile.TemporaryDirectory() as folder,
        Farm(postgres.new_database(), redis.url) as farm,
        Cluster(farm, Path(folder)) as cluster,
    ):
        cluster.start("scheduler")
        yield cluster, postgres


def cpu_seconds(*roots: psutil.Process) -> float:
    """Of these processes and their children, living or waited for."""
    pids = {root.pid for root in roots}
    family = (each.info for each in psutil.process_iter(["pid", "ppid", "cpu_times"]))
    return sum(sum(each["cpu_times"][:4]) for each in family if pids & {each["pid"], each["ppid"]})


def tunes(models: list[Path]) -> None:
    seconds = []
    for count in (1, 2):
        with new_cluster() as (cluster, postgres):
            started = cluster.workers(count)
            start, cpu, database = time.perf_counter(), cpu_seconds(*started), cpu_seconds(postgres.process)
            results = cluster.farm.tune(models, "ethos-u55-128")
            seconds.append(time.perf_counter() - start)
            assert all(result.status == "ok" for result in results), [result.error for result in results]
            print(
                f"{count} workers: {len(results)} tunes, {len(cluster.farm.jobs(results[0].batch))} jobs, "
                f"{seconds[-1]:.1f} s, {cpu_seconds(*started) - cpu:.1f} s of CPU in the workers and "
                f"{cpu_seconds(postgres.process) - database:.1f} s in the database",
                flush=True,
            )
    print(f"Two workers give {seconds[0] / seconds[1]:.2f}x the throughput of one.")


def queue(workers: int) -> None:
    """Each worker is a whole `farm worker` with its child. Rates are read from the store's own times."""
    with new_cluster() as (cluster, postgres):
        farm, numbers = cluster.farm, itertools.count()

        def add(count: int) -> int:
            """In one transaction, so that none is claimed until all are there."""
            jobs = [toy("sleep", f"{WAIT_SECONDS}{next(numbers):012}") for _ in range(count)]
            with farm.store.write(idle_seconds=600) as db:
                return submit(db, farm.toolchain, jobs)

        def count_attempts() -> int:
            with farm.store.read() as db:
                return db.execute(select(func.count()).select_from(attempts)).scalar_one()

        def seconds_for_a_stretch(first: int) -> float:
            """From the first commit after the workers are all under way, to STRETCH commits later."""
            while count_attempts() <= first + RUN_UP + STRETCH:
                time.sleep(1)
            ends = select(attempts.c.ended_at).order_by(attempts.c.ended_at).offset(first + RUN_UP)
            with farm.store.read() as db:
                start, *_, end = db.scalars(ends.limit(STRETCH + 1))
            return (end - start).total_seconds()

        started = cluster.workers(workers)
        for _ in range(2):  # so that every worker has its child
            farm.wait(add(10 * workers))
        short = []
        before, cpu = count_attempts(), [cpu_seconds(postgres.process), cpu_seconds(*started)]
        for _ in range(3):
            first, batch = count_attempts(), add(RUN_UP + STRETCH + 500)
            short.append(seconds_for_a_stretch(first))
            farm.wait(batch)
        each = 1000 / (count_attempts() - before)
        database, worker = cpu_seconds(postgres.process) - cpu[0], cpu_seconds(*started) - cpu[1]
        print(f"1,500 to 500 queued: {STRETCH / statistics.median(short):.0f} jobs a second")
        print(
            f"CPU for a job: {database * each:.2f} ms in the database, {worker * each:.2f} ms in its worker"
        )
        first = count_attempts()
        add(100_000 + 4 * STRETCH)
        long = [seconds_for_a_stretch(first + stretch * STRETCH) for stretch in range(3)]
        print(f"Over 100,000 queued: {STRETCH / statistics.median(long):.0f} jobs a second")


def recovery() -> None:
    with new_cluster() as (cluster, _):
        cluster.workers(2)
        trace = cluster.folder / "trace"
        cluster.farm.run([toy("sleep", 600, trace)], detach=True)
        child = int(wait_until(lambda: trace.exists() and trace.read_text()).split()[-1])
        psutil.Process(child).parent().kill()
        start = time.perf_counter()
        wait_until(lambda: len(trace.read_text().splitlines()) == 2)
        print(f"The job ran again {time.perf_counter() - start:.1f} s after its worker was killed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("tunes").add_argument("models", type=Path)
    commands.add_parser("queue").add_argument("--workers", type=int, default=64)
    commands.add_parser("recovery")
    args = parser.parse_args()
    match args.command:
        case "tunes":
            tunes(zoo_models(args.models, tuning_set="yes"))
        case "queue":
            queue(args.workers)
        case "recovery":
            recovery()


if __name__ == "__main__":
    main()
