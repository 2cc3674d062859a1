"""Builds generated graphs over every operator, and judges each file against the reference kernels.

    python -m benchmarks.graphs [--first 0] [--count 3000] [--jobs 2] [--tune-every 25] [--save FOLDER]

A seed gives the graph, its type and its target. A false alarm is a file, stock Vela's or a later one, that
the default check fails although it is right and free of hazards. The exit status is 1 unless every graph is
right or has nothing for the NPU.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from tests.support.wide_graphs import wide_graph
from tests.support.wide_graphs.trial import BAD, GOOD, Finding, target_of, try_seed
from workers.pipeline.formats.tflite.read import read_model


class Worker(threading.local):
    """A process for each thread, replaced when a graph crashes or hangs it."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def run(self, seed: int, tunes: bool, timeout: float) -> Finding:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._process = self._pool.submit(os.getpid).result()
        try:
            return self._pool.submit(try_seed, seed, tunes).result(timeout)
        except TimeoutError:
            os.kill(self._process, signal.SIGKILL)
            finding = Finding("hung", f"No result after {timeout:g} s.")
        except Exception as error:
            finding = Finding("crashed", f"{error!r} {str(error.__cause__ or '')[-600:]}")
        self._pool.shutdown()
        self._pool = None
        return finding


def summarise(findings: dict[int, Finding]) -> None:
    results = Counter(each.result for each in findings.values())
    print(f"\n{len(findings)} graphs: " + ", ".join(f"{results[name]} {name}" for name in GOOD + BAD))
    repairs = [repair for each in findings.values() for repair in each.repairs]
    print(f"{sum(bool(each.repairs) for each in findings.values())} graphs needed {len(repairs)} repairs:")
    for kind in ("stream", "copy", "rule", "cpu"):
        subjects = Counter(each.rule or each.operator for each in repairs if each.kind == kind)
        details = ", ".join(f"{subject} {count}" for subject, count in subjects.most_common() if subject)
        print(f"{subjects.total():6} {kind:7}{details}")
    kinds = ({each.kind for each in read_model(wide_graph(seed)).operators()} for seed in findings)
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
    arguments = parser.parse_args()
    worker, seeds = Worker(), range(arguments.first, arguments.first + arguments.count)

    def run(seed: int) -> Finding:
        finding = worker.run(
            seed, arguments.tune_every and seed % arguments.tune_every == 0, arguments.timeout
        )
        if finding.result in BAD:
            print(f"{seed} {target_of(seed)} {finding.result}: {finding.reason}", flush=True)
            if arguments.save:
                arguments.save.mkdir(parents=True, exist_ok=True)
                name = f"{finding.result.replace(' ', '_')}_{seed}_{target_of(seed)}.tflite"
                (arguments.save / name).write_bytes(wide_graph(seed))
        return finding

    with ThreadPoolExecutor(arguments.jobs) as threads:
        findings = dict(zip(seeds, threads.map(run, seeds), strict=True))
    summarise(findings)
    sys.exit(any(each.result in BAD for each in findings.values()))


if __name__ == "__main__":
    main()
