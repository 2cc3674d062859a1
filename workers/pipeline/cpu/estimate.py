"""The CPU's cycles for one operator, and for one inference of a compiled file.

The rates are counts of instructions, and each is taken as one cycle.
"""

from operator import mul
from typing import NamedTuple

from workers.pipeline.cpu.rates import RATES
from workers.pipeline.cpu.work import KernelWork, stream_work, work_of
from workers.pipeline.graph.model import Operator
from workers.pipeline.image import Image


class CpuEstimate(NamedTuple):
    cycles: int  # of the operators that have a price, and of the driver
    unpriced: tuple[str, ...]  # the kinds of the others, whose time is unknown


def operator_cycles(operator: Operator) -> int | None:
    """None if Arm's firmware has no kernel to count, or if the time depends on values, as a loop's does."""
    try:
        return _cycles(work_of(operator))
    except (LookupError, AttributeError, AssertionError, ValueError):  # it lacks an operand or an option
        return None


def estimate_cpu(image: Image) -> CpuEstimate:
    """For an inference after the first, so without the subgraph of a CALL_ONCE."""
    costs = {
        operator: _cycles(stream_work(operator)) if operator in image.streams else operator_cycles(operator)
        for operator in image.model.main.operators
    }
    unpriced = {operator.label for operator, cycles in costs.items() if cycles is None}
    return CpuEstimate(sum(filter(None, costs.values())), tuple(sorted(unpriced)))


def _cycles(work: KernelWork) -> int | None:
    return round(sum(map(mul, RATES[work.kernel], work.loops))) if work.kernel in RATES else None
