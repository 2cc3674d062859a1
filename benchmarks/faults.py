"""Builds and tunes on Redis and PostgreSQL, while every part of the farm is made to fail.

    python -m benchmarks.faults ZOO/models [--seed 1] [--rounds 4]

Each round kills a worker, a job's process and the scheduler, freezes a worker past its lease, wipes Redis and
crashes PostgreSQL. The artifacts must equal those of a quiet local run.
"""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

from benchmarks.zoo import zoo_models
from farm import Farm
from farm.model_files import read_file
from farm.spec.options import BuildOptions, TuneOptions
from farm.spec.request import Model
from farm.submission import build_request
from farm.targets import ACCELERATORS, named_target
from tests.support.faults import run_with_faults
from tests.support.services import Postgres, Redis

LARGEST_MODEL_BYTES = 800_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=4)
    args = parser.parse_args()
    logging.getLogger("farm").setLevel(logging.ERROR)  # every client would report every outage

    def small(**wanted: str) -> list[Model]:
        models = map(read_file, zoo_models(args.models, stock_cpu_ops="", **wanted))
        return [model for model in models if len(model.data) < LARGEST_MODEL_BYTES]

    requests = [
        build_request(model, named_target(target), BuildOptions())
        for model in small()
        for target in ACCELERATORS
    ]
    u55 = named_target("ethos-u55-128")
    requests += [build_request(model, u55, TuneOptions()) for model in small(tuning_set="yes")]
    with tempfile.TemporaryDirectory() as folder, Postgres(durable=True) as postgres, Redis() as redis:
        with Farm(Path(folder, "quiet.db"), broker="") as quiet:
            expected = quiet.run(requests)
        results, faults, results_per_job, endings = run_with_faults(
            requests, postgres, redis, Path(folder), seed=args.seed, rounds=args.rounds, lease=4
        )
    same = sum(
        (a.status, a.artifact) == (b.status, b.artifact) for a, b in zip(results, expected, strict=True)
    )
    print(f"Faults: {dict(faults)}\nAttempts: {dict(endings)}")
    print(f"{results_per_job[1]} of {results_per_job.total()} jobs have exactly one result.")
    good = sum(result.status == "ok" for result in results)
    print(f"{same} of {len(results)} requests equal the quiet run, and {good} are ok.")
    sys.exit(same != len(results) or set(results_per_job) != {1})


if __name__ == "__main__":
    main()
