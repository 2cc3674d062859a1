"""How long a compile would take to run, for choosing between forms of a model."""

from farm.spec.target import Target
from workers.npu.cost.stream import estimate_streams
from workers.npu.errors import NpuError
from workers.pipeline.system import system_of
from workers.pipeline.vela.trial import Trial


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
