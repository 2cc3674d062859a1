"""How the farm scales with workers, on its own Redis and PostgreSQL (which flushes each commit to disk).

python -m benchmarks.throughput tunes ZOO/models   two workers against one, on the tuning set
python -m benchmarks.throughput queue              64 workers whose jobs only wait
python -m benchmarks.throughput recovery           from killing a worker to its job's next start
"""

import argparse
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


def queue(workers: int) -> None:
    """Each worker is a whole `farm worker` with its child. The queue is topped up to stay at its length."""
    with new_cluster() as (cluster, postgres):
        farm, made = cluster.farm, 0
        started = cluster.workers(workers)

        def add(count: int) -> None:
            nonlocal made
            for first in range(made, made + count, 5000):
                numbers = range(first, min(first + 5000, made + count))
                farm.run([toy("sleep", f"{WAIT_SECONDS}{number:012}") for number in numbers], detach=True)
            made += count

        def committed() -> int:
            with farm.store.read() as db:
                return db.execute(select(func.count()).where(attempts.c.ending == "ok")).scalar_one()

        add(3000)
        wait_until(lambda: committed() == made and all(worker.children() for worker in started), 600)
        for length in (1000, 100_000):
            while (shortfall := length - (made - committed())) > length / 10:
                add(shortfall + length // 20)
            parts = {
                "the database": [postgres.process.pid],
                "the workers": [worker.pid for worker in started],
            }
            cpu = {name: sum(map(cpu_seconds, pids)) for name, pids in parts.items()}
            before, start = committed(), time.perf_counter()
            while time.perf_counter() - start < 20:
                time.sleep(1)
                add(max(0, length - (made - committed())))
            jobs, seconds = committed() - before, time.perf_counter() - start
            print(f"{workers} workers, {length:,} queued: {jobs / seconds:.0f} jobs a second")
            for name, pids in parts.items():
                spent = sum(map(cpu_seconds, pids)) - cpu[name]
                print(f"  {spent / jobs * 1000:.2f} ms of CPU a job in {name}", flush=True)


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
