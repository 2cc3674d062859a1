"""Builds one generated graph as a user would, and says how that went."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from farm import Farm
from farm.spec.build import Repair
from farm.spec.errors import ModelError
from farm.spec.options import BuildOptions, VelaOptions
from farm.spec.request import Model
from farm.targets import builtin_target
from tests.support.wide_graphs import wide_graph
from tests.support.wide_graphs.oracle import Oracle
from workers.pipeline.build import build
from workers.pipeline.vela.regor import run_regor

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
        built = build(source, builtin_target(target), BuildOptions())
    except ModelError as error:
        is_empty = str(error).startswith("Nothing in this model would run on the NPU")
        return Finding("nothing for the NPU" if is_empty else "refused", str(error))
    oracle, facts = Oracle(source), built.facts
    result, reason = oracle.judge(built.artifact)
    if result == "right" and facts.checks.reference.result != "pass":
        result, reason = "skipped", facts.checks.reference.reason
    if result == "right" and facts.repairs and _is_stock_right(source, target, oracle):
        result, reason = "false alarm", " ".join(facts.notes)
    if result == "right" and tunes:
        result, reason = _judge_tune(source, target, oracle)
    on_npu = frozenset(each.operator for each in facts.placements if each.where in ("npu", "rewritten"))
    return Finding(result, reason, facts.repairs, on_npu)


def _is_stock_right(source, target, oracle):
    try:
        return oracle.judge(run_regor(source, builtin_target(target), VelaOptions()).file)[0] == "right"
    except ModelError:
        return False


def _judge_tune(source, target, oracle):
    with tempfile.TemporaryDirectory() as folder, Farm(f"{folder}/farm.db", "", concurrency=1) as farm:
        [tuned] = farm.tune(Model("graph", source), target, output=folder)
        result, reason = (
            oracle.judge(Path(tuned.path).read_bytes()) if tuned.path else ("refused", tuned.error)
        )
    return result, reason and f"After a tune: {reason}"
