"""Builds one generated graph as a user would, and says how that went."""

import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from farm import Farm
from farm.spec.build import Repair
from farm.spec.errors import ModelError
from farm.spec.options import BuildOptions
from farm.spec.request import Model
from farm.targets import builtin_target
from tests.support.wide_graphs import wide_graph
from tests.support.wide_graphs.oracle import Oracle
from workers.pipeline.build import build
from workers.pipeline.repair import judge

# The families take turns. Eleven shares no factor with the turns of the types, or of the tunes.
TARGETS = (
    *("ethos-u55-128", "ethos-u85-256", "ethos-u65-256", "ethos-u55-32", "ethos-u85-128", "ethos-u65-512"),
    *("ethos-u55-256", "ethos-u85-512", "ethos-u55-64", "ethos-u85-1024", "ethos-u85-2048"),
)
GOOD = ("right", "nothing for the NPU")
BAD = ("wrong", "false alarm", "refused", "skipped", "crashed", "hung")


@dataclass(frozen=True)
class Finding:
    result: str  # one of GOOD or BAD
    reason: str = ""
    repairs: tuple[Repair, ...] = ()
    on_npu: frozenset[str] = frozenset()  # kinds of operator


def target_of(seed):
    return TARGETS[seed % len(TARGETS)]


def try_seed(seed, tunes=False):
    return try_model(wide_graph(seed), target_of(seed), tunes)


def try_model(source, target, tunes=False):
    try:
        with _rejections(source) as rejected:
            built = build(source, builtin_target(target), BuildOptions())
    except ModelError as error:
        is_empty = str(error).startswith("Nothing in this model would run on the NPU")
        return Finding("nothing for the NPU" if is_empty else "refused", str(error))
    oracle, facts = Oracle(source), built.facts
    result, reason = oracle.judge(built.artifact)
    if result == "right" and facts.checks.reference.result != "pass":
        result, reason = "skipped", facts.checks.reference.reason
    for file, objection in rejected.items():
        if result == "right" and oracle.judge(file)[0] == "right" and not _has_rare_fault(source, file):
            result, reason = "false alarm", objection
    if result == "right" and tunes:
        result, reason = _judge_tune(source, target, oracle)
    on_npu = frozenset(each.operator for each in facts.placements if each.where in ("npu", "rewritten"))
    return Finding(result, reason, facts.repairs, on_npu)


@contextmanager
def _rejections(source):
    """Collects the builds of the whole model that fail the default check, stock Vela's first, and why."""
    rejected, verdict_on = {}, judge.verdict_on

    def watched(image, model, *others):
        verdict = verdict_on(image, model, *others)
        if verdict.failed and model == source:
            rejected[image.container.write(image)] = (
                verdict.reference if verdict.reference.result == "fail" else verdict.hazards
            ).reason
        return verdict

    with mock.patch.object(judge, "verdict_on", watched):
        yield rejected


def _has_rare_fault(source, file):
    """In a graph with few values, a fault may show on few inputs."""
    return Oracle(source, inputs=200).output_fault(file) is not None


def _judge_tune(source, target, oracle):
    with tempfile.TemporaryDirectory() as folder, Farm(f"{folder}/farm.db", "", concurrency=1) as farm:
        [tuned] = farm.tune(Model("graph", source), target, output=folder)
        result, reason = (
            oracle.judge(Path(tuned.path).read_bytes()) if tuned.path else ("refused", tuned.error)
        )
    return result, reason and f"After a tune: {reason}"
