"""Float operators between DEQUANTIZE and QUANTIZE = the same operators on integers.

The last rounding is to the result's own scale. Any before it is to 16 bits, over the widest range that the
values can have. A product with a positive number only changes a scale.
"""

from collections.abc import Iterator
from copy import copy

import numpy as np

from workers.npu.memory import Array
from workers.pipeline.execute.convolution import ACTIVATIONS
from workers.pipeline.graph.flow import producers
from workers.pipeline.graph.model import Operator, Tensor, constant
from workers.pipeline.legalize.layers import binary, converted, form, scaled, times_channels
from workers.pipeline.legalize.operands import axes_of, integers, operands, quantization_of, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import DeclinedError, Piece, Rewrite, Rule

# Rounding before these is the same as rounding after them.
_PICKING = {
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "REVERSE_V2", "GATHER", "TILE", "BROADCAST_TO"),
    *("PAD", "MIRROR_PAD", "CONCATENATION", "PACK", "SLICE", "STRIDED_SLICE"),
    *("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "RESIZE_NEAREST_NEIGHBOR"),
    *("MAX_POOL_2D", "MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN", "RELU", "RELU6"),
}
_BLENDING = {"AVERAGE_POOL_2D", "MEAN", "SUM"}
_ARITHMETIC = {"ADD", "SUB", "MUL", "DIV", "SQUARE", "NEG"}


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    *inner, last = piece.operators
    if last.kind != "QUANTIZE" or len(inner) < 2:
        return
    for operator in inner:
        is_known = operator.kind in {"DEQUANTIZE", *_PICKING, *_BLENDING, *_ARITHMETIC}
        require(is_known and len(operator.outputs) == 1, f"it has no integer form for {operator.label}")
    recipe, [x] = Recipe(piece.output), operands(last, 1)
    island = Island(recipe, inner)
    yield recipe.finish(island.rounded(x, piece.output), rounds=island.rounds)


class Island:
    def __init__(self, recipe: Recipe, operators: list[Operator]) -> None:
        self._recipe, self._made_by = recipe, producers(operators)
        self._made: dict[object, Tensor] = {}
        self._reaches: dict[Tensor, float] = {}
        for operator in operators:
            self._reaches[operator.outputs[0]] = self._reach_of_result(operator)
        self.rounds = False

    def rounded(self, x: Tensor, like: Tensor) -> Tensor:
        """The float tensor `x` in the form of `like`."""
        key = x, like.dtype, quantization_of(like)
        if key not in self._made:
            self._made[key] = self._constant(x.values, like) if x.is_constant else self._computed(x, like)
        return self._made[key]

    def _computed(self, y: Tensor, like: Tensor) -> Tensor:
        operator, recipe = self._made_by[y], self._recipe
        if operator.kind in _PICKING:
            inputs = [self.rounded(each, like) if each.is_float else each for each in operator.inputs]
            return recipe.add(operator.kind, inputs, y.shape, operator.options, like)
        if operator.kind == "DEQUANTIZE":
            return self._requantised(operator.inputs[0], like)
        self.rounds = True
        if getattr(operator.options, "fusedActivationFunction", 0):
            bare = Operator(operator.kind, operator.inputs, [y], copy(operator.options))
            bare.options.fusedActivationFunction = 0
            return self._clamped(self._unclamped(bare, like), operator.options.fusedActivationFunction)
        return self._unclamped(operator, like)

    def _requantised(self, x: Tensor, like: Tensor) -> Tensor:
        if (x.dtype, x.quantization) == (like.dtype, like.quantization):
            return x
        if "int16" in (x.dtype, like.dtype):
            self.rounds = True
            return converted(self._recipe, x, like)
        # This becomes a table, which breaks ties as the float operators do.
        real = self._recipe.add("DEQUANTIZE", [x], x.shape, like=Tensor("", "float32", ()))
        return self._recipe.add("QUANTIZE", [real], x.shape, like=like)

    def _unclamped(self, operator: Operator, like: Tensor) -> Tensor:
        recipe, kind, [y] = self._recipe, operator.kind, operator.outputs
        if kind in _BLENDING:
            return self._blended(operator, like)
        a, b = _pair(operator)
        if kind in ("MUL", "DIV", "NEG") and b.is_constant and a.shape == y.shape:
            factors = b.values.ravel()
            if (factors == factors[0]).all() and factors[0] > 0:
                return recipe.relabel(self.rounded(a, scaled(like, 1 / factors[0])), like.quantization)
            if y.shape and b.shape[-1:] in ((), (b.size,)):
                [x], out = self._operands([a], like)
                return converted(
                    recipe, times_channels(recipe, x, np.resize(factors, y.shape[-1]), out), like
                )
        (a, b), out = self._operands([a, b], like)
        return converted(recipe, binary(recipe, kind if kind in ("ADD", "SUB") else "MUL", a, b, out), like)

    def _blended(self, operator: Operator, like: Tensor) -> Tensor:
        recipe, x, [y] = self._recipe, operator.inputs[0], operator.outputs
        if operator.kind == "AVERAGE_POOL_2D":  # it cannot rescale
            fine = self.rounded(x, self._wide(x))
            return converted(recipe, recipe.add(operator.kind, [fine], y.shape, operator.options), like)
        axes = recipe.constant(axes_of(x, integers(operands(operator, 2)[1], "axes").ravel().tolist()))
        [source], out = self._operands([x], like)
        count = x.size // y.size if operator.kind == "SUM" else 1  # Regor's MEAN is the sounder of the two
        mean = recipe.add("MEAN", [source, axes], y.shape, operator.options, scaled(out, 1 / count))
        return converted(recipe, recipe.relabel(mean, out.quantization) if count > 1 else mean, like)

    def _operands(self, tensors: list[Tensor], like: Tensor) -> tuple[list[Tensor], Tensor]:
        """All of one type, and the form of a result in that type that loses nothing of `like`."""
        sources = [
            source for each in tensors if (source := self._stored(each)) and source.dtype == like.dtype
        ]
        if len(sources) == len(tensors):
            return sources, like
        wide = like if like.dtype == "int16" else form("int16", quantization_of(like).scale / 128)
        return [self.rounded(each, self._wide(each)) for each in tensors], wide

    def _stored(self, x: Tensor) -> Tensor | None:
        """The integers that hold exactly these values, if `x` only picks from one dequantised tensor."""
        origin = x
        while (operator := self._made_by.get(origin)) and operator.kind in _PICKING - {"RELU6"}:
            if sum(each.is_float for each in operator.inputs) > 1:
                return None
            origin = operator.inputs[0]
        return self.rounded(x, operator.inputs[0]) if operator and operator.kind == "DEQUANTIZE" else None

    def _wide(self, x: Tensor) -> Tensor:
        operator = self._made_by.get(x)
        if operator and operator.kind == "DEQUANTIZE":
            source = operator.inputs[0]
            return source if source.dtype == "int16" else form("int16", quantization_of(source).scale / 128)
        return form("int16", (self._reach(x) or 1) / 32767)

    def _reach(self, x: Tensor) -> float:
        """The largest magnitude that it can have."""
        require(x.dtype == "float32", f"{x.name!r} is not in single precision")
        return float(np.abs(x.values).max(initial=0)) if x.is_constant else self._reaches[x]

    def _reach_of_result(self, operator: Operator) -> float:
        require(operator.inputs and operator.outputs[0].size, "one of its tensors is empty")
        x = operator.inputs[0]
        if operator.kind == "DEQUANTIZE":
            own, limits = quantization_of(x), np.iinfo(x.dtype)
            return own.scale * max(limits.max - own.zero_point, own.zero_point - limits.min)
        if operator.kind in _ARITHMETIC:
            a, b = map(self._reach, _pair(operator))
            return a + b if operator.kind in ("ADD", "SUB") else a * b
        reach = max(self._reach(each) for each in operator.inputs if each.is_float or each is x)
        return reach * (x.size // operator.outputs[0].size if operator.kind == "SUM" else 1)

    def _clamped(self, x: Tensor, activation: int) -> Tensor:
        require(activation in ACTIVATIONS, "its activation is not a clamp")
        for kind, end in zip(("MAXIMUM", "MINIMUM"), ACTIVATIONS[activation], strict=True):
            if np.isfinite(end):
                x = binary(self._recipe, kind, x, self._constant(np.array([end]), x))
        return x

    def _constant(self, values: Array, like: Tensor) -> Tensor:
        quantization, limits = quantization_of(like), np.iinfo(like.dtype)
        steps = np.nan_to_num(values / np.float32(quantization.scale)).clip(-(2**17), 2**17)
        stored = np.trunc(steps + np.copysign(0.5, steps)) + quantization.zero_point
        return self._recipe.constant(stored.clip(limits.min, limits.max), like.dtype, quantization)


def _pair(operator: Operator) -> tuple[Tensor, Tensor]:
    """The operands of the sum, difference or product that an operator is. A constant factor comes last."""
    if operator.kind in ("SQUARE", "NEG"):
        [x] = operands(operator, 1)
        return x, x if operator.kind == "SQUARE" else constant("", np.array([-1], "float32"))
    a, b = operands(operator, 2)
    if operator.kind == "DIV":
        if not b.is_constant or not b.values.all():
            raise DeclinedError("its divisor is not constant, or is zero somewhere")
        return a, constant(b.name, np.asarray(1 / b.values))
    return (b, a) if operator.kind == "MUL" and a.is_constant else (a, b)


RULE = Rule("float-as-integers", rewrites)
