"""Kernels that only move data."""

from math import isclose

from workers.npu.accelerators import Accelerator, Shape
from workers.npu.commands import (
    Activation,
    Arithmetic,
    FeatureMap,
    Kernel,
    Kind,
    Rounding,
    Scale,
    WeightFormat,
    Window,
)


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


def copy_kernel(source: FeatureMap, target: FeatureMap, accelerator: Accelerator) -> Kernel:
    """As Vela copies 8 or 16 bits on U55 and U65: an average over one element. It has the smallest block."""
    bits, unit = 8 * source.element_size, accelerator.micro_block
    low = -(1 << bits - 1) if source.signed else 0
    arithmetic = Arithmetic(Activation((low, low + (1 << bits) - 1)), Scale(rounding=Rounding.NATURAL))
    block = Shape(unit.height, unit.width, 16)
    return Kernel(
        0,
        source,
        None,
        target,
        (),
        (),
        0,
        Kind.POOL,
        "AVERAGE",
        source.shape,
        Window(),
        block,
        unit,
        WeightFormat(),
        arithmetic,
    )
