"""Quantised layers that several rules build from."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from workers.npu.memory import Array
from workers.pipeline.graph.model import ABSENT, Quantization, Tensor
from workers.pipeline.legalize.operands import quantization_of, require
from workers.pipeline.legalize.recipe import Recipe

_BINARY_OPTIONS: dict[str, Callable[[], object]] = {
    "ADD": lambda: schema.AddOptionsT(potScaleInt16=False),
    "SUB": lambda: schema.SubOptionsT(potScaleInt16=False),
    "MUL": schema.MulOptionsT,
    "MAXIMUM": schema.MaximumMinimumOptionsT,
    "MINIMUM": schema.MaximumMinimumOptionsT,
}


def form(dtype: str, scale: float, zero_point: int = 0) -> Tensor:
    """A type and a quantisation, as `Recipe.add` takes them."""
    require(1e-30 < scale < 1e30, "one of its scales is out of range")
    return Tensor("", dtype, (), Quantization((float(np.float32(scale)),), (zero_point,)))


def scaled(x: Tensor, factor: float) -> Tensor:
    """The form in which the integers of `x` stand for `factor` times as much."""
    quantization = quantization_of(x)
    return form(x.dtype, quantization.scale * factor, quantization.zero_point)


def binary(recipe: Recipe, kind: str, a: Tensor, b: Tensor, like: Tensor | None = None) -> Tensor:
    sizes = zip(a.shape[::-1], b.shape[::-1], strict=False)
    require(all(p == q or 1 in (p, q) for p, q in sizes), "its operands do not broadcast")
    return recipe.add(kind, [a, b], np.broadcast_shapes(a.shape, b.shape), _BINARY_OPTIONS[kind](), like)


def converted(recipe: Recipe, x: Tensor, like: Tensor) -> Tensor:
    """The nearest values in the form of `like`."""
    if (x.dtype, x.quantization) == (like.dtype, like.quantization):
        return x
    if {x.dtype, like.dtype} == {"uint8", "int16"}:  # TFLite converts between those only through int8
        if x.dtype == "uint8":
            return converted(recipe, recipe.retype(x, "int8"), like)
        wanted = quantization_of(like)
        return recipe.retype(
            converted(recipe, x, form("int8", wanted.scale, wanted.zero_point - 128)), "uint8"
        )
    return recipe.add("QUANTIZE", [x], x.shape, like=like)


def inverted(recipe: Recipe, x: Tensor) -> Tensor:
    """An 8-bit tensor with every bit flipped, which reverses the order of its values."""
    require(x.dtype in ("int8", "uint8"), f"{x.name!r} is not 8-bit")
    limits, own = np.iinfo(x.dtype), quantization_of(x)
    minus_one = recipe.constant([0], x.dtype, Quantization((1.0,), (1,)))
    return binary(
        recipe, "MUL", x, minus_one, form(x.dtype, own.scale, limits.min + limits.max - own.zero_point)
    )


def pooled(
    recipe: Recipe, kind: str, x: Tensor, kernel: Sequence[int], stride: Sequence[int] = (1, 1)
) -> Tensor:
    """With no padding."""
    sizes = [(size - span) // step + 1 for size, span, step in zip(x.shape[1:3], kernel, stride, strict=True)]
    options = schema.Pool2DOptionsT(schema.Padding.VALID, stride[1], stride[0], kernel[1], kernel[0])
    return recipe.add(kind, [x], (x.shape[0], *sizes, x.shape[3]), options)


def unit_steps(options: Any) -> Any:
    """Makes a convolution's options those of a window that is dense, unpadded and moves by one."""
    options.padding, options.strideH, options.strideW = schema.Padding.VALID, 1, 1
    options.dilationHFactor = options.dilationWFactor = 1
    return options


def times_channels(recipe: Recipe, x: Tensor, factors: Array, like: Tensor) -> Tensor:
    """A depthwise convolution has a scale for each channel, so each factor keeps its full precision."""
    if x.dtype == "uint8":
        wanted = quantization_of(like)
        signed = form("int8", wanted.scale, wanted.zero_point - 128)
        return recipe.retype(times_channels(recipe, recipe.retype(x, "int8"), factors, signed), "uint8")
    depth = len(factors)
    scales = Quantization(
        tuple(np.where(factors, np.abs(factors), 1).astype("float32").tolist()), (0,) * depth, 3
    )
    weights = recipe.constant(np.sign(factors).reshape(1, 1, 1, depth), "int8", scales)
    is_image = len(x.shape) == 4 and x.shape[0] == 1
    image = x if is_image else recipe.reshape(x, (1, 1, x.size // depth, depth))
    options = unit_steps(schema.DepthwiseConv2DOptionsT(depthMultiplier=1))
    inputs = [image, weights, recipe.bias(ABSENT, x, scales, depth)]
    return recipe.reshape(recipe.add("DEPTHWISE_CONV_2D", inputs, image.shape, options, like), x.shape)
