"""Builds generated graphs over every operator, and judges each file against the reference kernels.

    python -m benchmarks.graphs [--first 0] [--count 3000] [--jobs 2] [--tune-every 25] [--save FOLDER]
    python -m benchmarks.graphs --models FILE... [--no-repair-rules]

A seed gives the graph, its type and its target. A false alarm is a file, stock Vela's or a later one, that
the default check fails although it is right and free of hazards. The exit status is 1 unless every graph is
right or has nothing for the NPU.

Given models are built for each family. Without the rules written for Vela's known faults, they show what the
general search does alone. A tune runs in other processes, which would have those rules, so it is left out.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.support.wide_graphs import wide_graph
from tests.support.wide_graphs.trial import BAD, GOOD, TARGETS, Finding, target_of, try_model
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.legalize import rules


class Subject(NamedTuple):
    name: str
    target: str
    source: bytes


def drop_repair_rules() -> None:
    rules.RULES = tuple(rule for rule in rules.RULES if rule not in rules.REPAIR_RULES)


class Worker(threading.local):
    """A process for each thread, replaced when a graph crashes or hangs it."""

    def __init__(self, prepare: Callable[[], None] | None) -> None:
        self._prepare = prepare
        self._pool: ProcessPoolExecutor | None = None

    def run(self, subject: Subject, tunes: bool, timeout: float) -> Finding:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), self._prepare)
            self._process = self._pool.submit(os.getpid).result()
        try:
            return self._pool.submit(try_model, subject.source, subject.target, tunes).result(timeout)
        except TimeoutError:
            os.kill(self._process, signal.SIGKILL)
            finding = Finding("hung", f"No result after {timeout:g} s.")
        except Exception as error:
            finding = Finding("crashed", f"{error!r} {str(error.__cause__ or '')[-600:]}")
        self._pool.shutdown()
        self._pool = None
        return finding


def summarise(findings: dict[Subject, Finding]) -> None:
    results = Counter(each.result for each in findings.values())
    print(f"\n{len(findings)} builds: " + ", ".join(f"{results[name]} {name}" for name in GOOD + BAD))
    repairs = [repair for each in findings.values() for repair in each.repairs]
    print(f"{sum(bool(each.repairs) for each in findings.values())} builds needed {len(repairs)} repairs:")
    for kind in ("stream", "copy", "rule", "cpu"):
        subjects = Counter(each.rule or each.operator for each in repairs if each.kind == kind)
        details = ", ".join(f"{subject} {count}" for subject, count in subjects.most_common() if subject)
        print(f"{subjects.total():6} {kind:7}{details}")
    kinds = ({each.kind for each in read_model(subject.source).operators()} for subject in findings)
    generated = Counter(kind for each in kinds for kind in each)
    on_npu = Counter(kind for each in findings.values() for kind in each.on_npu)
    print(f"{len(generated)} kinds of operator, each with the graphs that have it on the NPU, and at all:")
    print(", ".join(f"{kind} {on_npu[kind]}/{count}" for kind, count in sorted(generated.items())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--tune-every", type=int, default=25, help="also tune one graph in this many; 0 for none"
    )
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one graph")
    parser.add_argument("--save", type=Path, help="a folder for the graphs that fail")
    parser.add_argument("--models", type=Path, nargs="+", help="build these in place of generated graphs")
    parser.add_argument("--no-repair-rules", action="store_true")
    arguments = parser.parse_args()
    if arguments.models:
        subjects = [
            Subject(path.stem, target, path.read_bytes())
            for path in arguments.models
            for target in TARGETS[:3]
        ]
    else:
        seeds = range(arguments.first, arguments.first + arguments.count)
        subjects = [Subject(str(seed), target_of(seed), wide_graph(seed)) for seed in seeds]
    worker = Worker(drop_repair_rules if arguments.no_repair_rules else None)
    tuned = set(
        subjects[:: arguments.tune_every] if arguments.tune_every and not arguments.no_repair_rules else ()
    )

    def run(subject: Subject) -> Finding:
        finding = worker.run(subject, subject in tuned, arguments.timeout)
        if finding.result in BAD:
            print(f"{subject.name} {subject.target} {finding.result}: {finding.reason}", flush=True)
            if arguments.save:
                arguments.save.mkdir(parents=True, exist_ok=True)
                (arguments.save / f"{subject.name}_{subject.target}.tflite").write_bytes(subject.source)
        return finding

    with ThreadPoolExecutor(arguments.jobs) as threads:
        findings = dict(zip(subjects, threads.map(run, subjects), strict=True))
    summarise(findings)
    sys.exit(any(each.result in BAD for each in findings.values()))


if __name__ == "__main__":
    main()
