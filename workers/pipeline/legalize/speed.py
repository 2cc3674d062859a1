"""How long a compile would take to run, for choosing between forms of a model."""

from farm.spec.target import Target
from workers.npu.cost.stream import estimate_streams
from workers.npu.errors import NpuError
from workers.pipeline.cpu.estimate import estimate_cpu, operator_cycles
from workers.pipeline.legalize.draft import Replacement
from workers.pipeline.system import system_of
from workers.pipeline.vela.trial import Trial


def is_faster(trial: Trial, other: Trial, target: Target) -> bool:
    """Cycles take time to estimate, and decide only between builds that are otherwise as good."""
    if (handicap := _handicap(trial)) != _handicap(other) or not trial.uses_npu:
        return handicap < _handicap(other)
    return _cycles(trial, target) < _cycles(other, target)


def _handicap(trial: Trial) -> tuple[bool, int]:
    """A build with no NPU work is refused. Arm's firmware cannot run most operators that have no price."""
    return not trial.uses_npu, [*map(operator_cycles, trial.refused)].count(None)


def _cycles(trial: Trial, target: Target) -> int:
    """Of the NPU and the CPU, whose clocks are equal on most boards."""
    called = sum(operator_cycles(each) or 0 for each in trial.refused - set(trial.model.main.operators))
    return npu_cycles(trial, target) + estimate_cpu(trial.image).cycles + called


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
