"""How long a compile would take to run, for choosing between forms of a model."""

from typing import NamedTuple

from farm.spec.target import Target
from workers.npu.cost.stream import estimate_streams
from workers.npu.errors import NpuError
from workers.pipeline.cpu.estimate import estimate_cpu, operator_cycles
from workers.pipeline.legalize.draft import Replacement
from workers.pipeline.system import system_of
from workers.pipeline.vela.trial import Trial


class Slowness(NamedTuple):
    """Less is better, in this order."""

    lacks_npu: bool  # such a build is refused
    unpriced: int  # CPU operators, most of which Arm's firmware cannot run at all
    cycles: int  # of the NPU and the CPU, whose clocks are equal on most boards


def slowness(trial: Trial, target: Target) -> Slowness:
    if not trial.uses_npu:
        return Slowness(True, len(trial.refused), 0)
    prices = {operator: operator_cycles(operator) for operator in trial.refused}
    called = sum(prices[each] or 0 for each in prices.keys() - set(trial.model.main.operators))
    cycles = npu_cycles(trial, target) + estimate_cpu(trial.image).cycles + called
    return Slowness(False, [*prices.values()].count(None), cycles)


def may_be_slower(replacement: Replacement) -> bool:
    """Whether it takes longer than the CPU does. It may still win, by saving a call of the NPU."""
    prices = [*map(operator_cycles, replacement.originals)]
    return None not in prices and replacement.cycles > sum(filter(None, prices))


def npu_cycles(trial: Trial, target: Target) -> int:
    """A stream with branches has no one timeline, so it keeps Vela's figure."""
    if not trial.uses_npu:
        return 0
    try:
        return estimate_streams(
            [each.commands for each in trial.image.streams.values()], system_of(target)
        ).cycles
    except NpuError:
        return trial.output.cycles
