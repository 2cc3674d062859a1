"""U85's resize, up to the accumulator."""

import numpy as np

from workers.npu.commands import Kernel, ResizeAxis
from workers.npu.errors import NotModelledError
from workers.npu.memory import Array
from workers.npu.simulator.windows import centred

_FRACTION_BITS = 16  # of the accumulator; the scale's shift removes them


def resize(kernel: Kernel, ifm: Array) -> Array:
    assert kernel.arithmetic.resize
    if kernel.mode == "REPLICATE":
        raise NotModelledError("resizing by replication")
    values = centred(ifm, kernel.ifm) << _FRACTION_BITS
    for axis, steps in enumerate(kernel.arithmetic.resize):
        values = _resize_axis(values, axis, kernel.shape[axis], steps, kernel.mode == "BILINEAR")
    return values


def _resize_axis(values: Array, axis: int, size: int, steps: ResizeAxis, bilinear: bool) -> Array:
    """The values resized along one axis. Bilinear weights add up to `steps.unit` rather than to one."""
    before, fraction = np.divmod(np.arange(size) * steps.step + steps.offset, steps.unit)
    if not bilinear:
        return values.take(before + (2 * fraction >= steps.unit), axis, mode="clip")
    first, second = values.take(before, axis, mode="clip"), values.take(before + 1, axis, mode="clip")
    weight = fraction.reshape(-1, *[1] * (2 - axis))
    blended: Array = first * (steps.unit - weight) + second * weight
    return blended
