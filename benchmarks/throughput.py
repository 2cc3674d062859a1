"""How the farm scales with workers, on its own Redis and PostgreSQL (which flushes each commit to disk).

Run one of:
    python -m benchmarks.throughput tunes ZOO/models   two workers against one, on the tuning set
    python -m benchmarks.throughput queue              64 workers whose jobs only wait
    python -m benchmarks.throughput recovery           from killing a worker to its job's next start
"""

import argparse
import itertools
import os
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


def cpu_seconds(pid: int) -> float:
    """Of a process and all below it, living or waited for."""
    root = psutil.Process(pid)
    return sum(sum(process.cpu_times()[:4]) for process in [root, *root.children(recursive=True)])


def tunes(models: list[Path]) -> None:
    seconds = []
    for count in (1, 2):
        with new_cluster() as (cluster, _):
            cluster.workers(count)
            start, cpu = time.perf_counter(), cpu_seconds(os.getpid())
            results = cluster.farm.tune(models, "ethos-u55-128")
            seconds.append(time.perf_counter() - start)
            assert all(result.status == "ok" for result in results), [result.error for result in results]
            print(
                f"{count} workers: {len(results)} tunes, {len(cluster.farm.jobs(results[0].batch))} jobs, "
                f"{seconds[-1]:.1f} s, {cpu_seconds(os.getpid()) - cpu:.1f} s of CPU",
                flush=True,
            )
    print(f"Two workers give {seconds[0] / seconds[1]:.2f}x the throughput of one.")


def queue(workers: int, seconds: int) -> None:
    """Each worker is a whole `farm worker` with its child. The queue is topped up as they empty it."""
    with new_cluster() as (cluster, postgres):
        farm, numbers = cluster.farm, itertools.count()

        def add(count: int) -> int:
            jobs = [toy("sleep", f"{WAIT_SECONDS}{next(numbers):012}") for _ in range(count)]
            with farm.store.write(idle_seconds=600) as db:
                return submit(db, farm.toolchain, jobs)

        def committed() -> int:
            with farm.store.read() as db:
                return db.execute(select(func.count()).where(attempts.c.ending == "ok")).scalar_one()

        def measure(length: int) -> None:
            parts = {"the database": [postgres.process.pid], "the workers": [each.pid for each in started]}
            cpu = {name: sum(map(cpu_seconds, pids)) for name, pids in parts.items()}
            first = replaced = committed()
            start = time.perf_counter()
            while time.perf_counter() - start < seconds:
                time.sleep(1)
                if taken := committed() - replaced:
                    add(taken)
                    replaced += taken
            jobs = committed() - first
            print(f"{length:,} queued: {jobs / (time.perf_counter() - start):.0f} jobs a second")
            for name, pids in parts.items():
                spent = sum(map(cpu_seconds, pids)) - cpu[name]
                print(f"  {spent / jobs * 1000:.2f} ms of CPU a job in {name}", flush=True)

        started = cluster.workers(workers)
        while not all(worker.children() for worker in started):
            farm.wait(add(10 * workers))
        for length, more in ((1000, 1000), (100_000, 99_000)):
            add(more)  # one transaction, so nothing is claimed until all are there
            measure(length)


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
    load = commands.add_parser("queue")
    load.add_argument("--workers", type=int, default=64)
    load.add_argument("--seconds", type=int, default=20)
    commands.add_parser("recovery")
    args = parser.parse_args()
    match args.command:
        case "tunes":
            tunes(zoo_models(args.models, tuning_set="yes"))
        case "queue":
            queue(args.workers, args.seconds)
        case "recovery":
            recovery()


if __name__ == "__main__":
    main()
