"""Tells the kernels that only move data from those that compute."""

from math import isclose

from workers.npu.commands import Kernel, Kind


def is_copy(kernel: Kernel) -> bool:
    ifm, ofm, scale, activation = (
        kernel.ifm,
        kernel.ofm,
        kernel.arithmetic.ofm_scale,
        kernel.arithmetic.activation,
    )
    return (
        kernel.kind is Kind.POOL
        and ifm.shape == kernel.shape
        and (kernel.window.height, kernel.window.width) == (1, 1)
        and (ifm.zero_point, ifm.element_size) == (ofm.zero_point, ofm.element_size)
        and isclose(scale.multiplier, 1 << scale.shift, rel_tol=1e-6)
        and not activation.function
        and (
            activation.limits is None
            or activation.limits[1] - activation.limits[0] + 1 >= 256**ofm.element_size
        )
    )
