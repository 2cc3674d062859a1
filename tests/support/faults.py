"""A run of real jobs during which every part of the farm fails, and the audit of its store."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
from sqlalchemy import func, select

from farm import Farm
from farm.store.tables import attempts, jobs
from tests.support.cluster import Cluster
from tests.support.services import wait_until


class Saboteur:
    """It harms only the processes of its own cluster and servers."""

    def __init__(self, cluster, postgres, redis, seed):
        self.cluster, self.postgres, self.redis = cluster, postgres, redis
        self.random = random.Random(seed)
        self.workers = cluster.workers(2)
        self.scheduler = cluster.start("scheduler")

    def plan(self, rounds):
        """Each fault `rounds` times, in a seeded order."""
        kinds = [self.kill_worker, self.kill_child, self.freeze_worker]
        kinds += [self.kill_scheduler, self.wipe_redis, self.restart_postgres]
        return [fault for _ in range(rounds) for fault in self.random.sample(kinds, len(kinds))]

    def kill_worker(self):
        worker = self._busy_worker()
        worker.kill()
        self.workers[self.workers.index(worker)] = self.cluster.start("worker", "-j", 1)

    def kill_child(self):
        for child in self._busy_worker().children():
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def freeze_worker(self):
        worker = self._busy_worker()
        worker.suspend()
        time.sleep(2 * self.cluster.farm.settings.lease)
        worker.resume()

    def kill_scheduler(self):
        self.scheduler.kill()
        self.scheduler = self.cluster.start("scheduler")

    def wipe_redis(self):
        self.redis.restart()

    def restart_postgres(self):
        self.postgres.restart()

    def _busy_worker(self):
        """One that holds a job, if any comes to within a few seconds."""
        for _ in range(200):
            busy = [each.name for each in self.cluster.farm.workers() if each.running]
            if found := [each for each in self.workers if any(f"-{each.pid}-" in name for name in busy)]:
                return self.random.choice(found)
            time.sleep(0.02)
        return self.random.choice(self.workers)


def audit(store):
    """How many jobs have each number of results, and how many attempts ended each way."""
    results = func.count().filter(attempts.c.ending.in_(("ok", "no_fit", "failed")))
    with store.read() as db:
        per_job = Counter(
            db.scalars(select(results).select_from(jobs.outerjoin(attempts)).group_by(jobs.c.id))
        )
        return per_job, Counter(db.scalars(select(attempts.c.ending)))


def run_with_faults(requests, postgres, redis, folder, *, seed, rounds, lease):
    """The results of the requests, the faults that struck while they ran, and the audit.

    A client submits a share of the requests just before each fault, so there is always work to harm.
    """
    with (
        Farm(postgres.new_database(), redis.url, lease=lease) as farm,
        Cluster(farm, folder) as cluster,
        ThreadPoolExecutor(6 * rounds) as clients,
    ):
        plan = Saboteur(cluster, postgres, redis, seed).plan(rounds)
        waiting = []
        for index, fault in enumerate(plan):
            batch = farm.run(requests[index :: len(plan)], detach=True)[0].batch
            connected = threading.Event()
            waiting.append(clients.submit(_wait, farm.settings, batch, connected))
            connected.wait(60)
            wait_until(lambda batch=batch: _has_begun(farm, batch), 600, "the batch to begin")
            fault()
        results = [None] * len(requests)
        for index, client in enumerate(waiting):
            results[index :: len(plan)] = client.result()
        return results, Counter(fault.__name__ for fault in plan), *audit(farm.store)


def _wait(settings, batch, connected):
    with Farm(settings.db, settings.broker, on_progress=lambda _: connected.set()) as client:
        results = client.wait(batch)
    connected.set()
    return results


def _has_begun(farm, batch):
    return any(job.attempts for job in farm.jobs(batch))
