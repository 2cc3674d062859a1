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
from farm.spec.errors import UnavailableError
from farm.store.activity import batch_progress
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
        self.faults = Counter()

    def run(self, batch, rounds):
        """Strike with each fault `rounds` times, spread over the batch's progress."""
        kinds = [self.kill_worker, self.kill_child, self.freeze_worker]
        kinds += [self.kill_scheduler, self.wipe_redis, self.restart_postgres]
        plan = [fault for _ in range(rounds) for fault in self.random.sample(kinds, len(kinds))]
        for index, fault in enumerate(plan):
            share = 0.5 * index / len(plan)
            wait_until(lambda share=share: self._share_done(batch) >= share, 900)
            if self._share_done(batch) < 1:
                fault()
                self.faults[fault.__name__] += 1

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
        others = [each for each in self.workers if each is not worker]
        worker.suspend()
        for each in others:  # or they would finish the batch before the next fault
            each.suspend()
        time.sleep(self.cluster.farm.settings.lease + 1.5)
        for each in others:
            each.resume()
        threading.Timer(1.0, lambda: _resume(worker)).start()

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

    def _share_done(self, batch):
        try:
            with self.cluster.farm.store.read() as db:
                progress = batch_progress(db, batch)
        except UnavailableError:
            return 0
        return progress.finished / progress.total


def _resume(worker):
    with suppress(psutil.NoSuchProcess):
        worker.resume()


def audit(store):
    """How many jobs have each number of results, and how many attempts ended each way."""
    results = func.count().filter(attempts.c.ending.in_(("ok", "no_fit", "failed")))
    with store.read() as db:
        per_job = Counter(
            db.scalars(select(results).select_from(jobs.outerjoin(attempts)).group_by(jobs.c.id))
        )
        return per_job, Counter(db.scalars(select(attempts.c.ending)))


def run_with_faults(requests, postgres, redis, folder, *, seed, rounds, lease):
    """The results of the requests, the faults that struck while they ran, and the audit."""
    with Farm(postgres.new_database(), redis.url, lease=lease) as farm, Cluster(farm, folder) as cluster:
        saboteur = Saboteur(cluster, postgres, redis, seed)
        batch = farm.run(requests, detach=True)[0].batch
        with ThreadPoolExecutor() as threads:
            client = threads.submit(farm.wait, batch)
            saboteur.run(batch, rounds)
            return client.result(), saboteur.faults, *audit(farm.store)
