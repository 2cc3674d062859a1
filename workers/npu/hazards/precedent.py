"""Patterns that simulate correctly, but that Arm's compilers refuse or never emit."""

from collections.abc import Iterator

from workers.npu.accelerators import Accelerator
from workers.npu.commands import AccumulatorSource, Kernel, Storage, Upscale, Wait


def wait_faults(wait: Wait, accelerator: Accelerator) -> Iterator[str]:
    if wait.for_dma and wait.outstanding >= accelerator.max_outstanding_dmas:
        yield f"is a DMA_WAIT {wait.outstanding}, which Arm's streams never use on {accelerator.name}"


def sums_bricks(kernel: Kernel, accelerator: Accelerator) -> bool:
    """Whether a REDUCE_SUM reads NHCWB16 where it needs NHWC: on two cores, or with 32-bit input."""
    if kernel.mode != "REDUCE_SUM" or not kernel.ifm.bricked or accelerator.family == "u85":
        return False
    return accelerator.cores > 1 or kernel.ifm.element_size == 4


class TransposedConvolutions:
    """A stream does not mark stripes. They show as one layer with several top paddings, or as a ring."""

    def __init__(self) -> None:
        self._top_paddings: dict[tuple[object, ...], int] = {}

    def stripe_faults(self, kernel: Kernel) -> Iterator[str]:
        window, ifm, ofm = kernel.window, kernel.ifm, kernel.ofm
        if window.upscale is not Upscale.ZEROS or ofm.storage is Storage.NONE:
            return
        if kernel.arithmetic.accumulator_source is not AccumulatorSource.RESET:
            return  # the last piece of a window that was too large for one kernel
        across = window.width, window.pad_left, window.pad_right, ifm.shape[1:], ofm.shape[1:]
        layer = window.height, across, ifm.zero_point, ofm.zero_point, kernel.arithmetic
        rolls = any(
            each.storage is Storage.MEMORY and each.height0 < each.shape.height for each in (ifm, ofm)
        )
        if rolls or self._top_paddings.setdefault(layer, window.pad_top) != window.pad_top:
            yield "is a stripe of a transposed convolution, which Arm's compilers always run whole"
