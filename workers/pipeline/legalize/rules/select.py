"""SELECT(c, a, b) = MAXIMUM(MINIMUM(a, m), MINIMUM(b, not m)), where m is highest if c and else lowest.

A comparison gives such a mask as a difference that is scaled up until it saturates.
"""

from collections.abc import Iterator

import numpy as np

from workers.npu.memory import Array
from workers.pipeline.execute.pitfalls import COMPARISONS
from workers.pipeline.graph.flow import producers
from workers.pipeline.graph.model import Operator, Tensor
from workers.pipeline.legalize.layers import binary, form, inverted
from workers.pipeline.legalize.operands import operands, quantization_of, require
from workers.pipeline.legalize.recipe import Recipe
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule

_OPPOSITES = {"LESS_EQUAL": "GREATER", "GREATER_EQUAL": "LESS", "EQUAL": "NOT_EQUAL"}
_CONNECTIVES = {"LOGICAL_AND": "MINIMUM", "LOGICAL_OR": "MAXIMUM"}
_MOST_OPERATORS = 16  # a condition that is used twice is worked out twice


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.operator.kind not in ("SELECT", "SELECT_V2") or len(piece.operators) > _MOST_OPERATORS:
        return
    (condition, a, b), output, recipe = operands(piece.operator, 3), piece.output, Recipe(piece.output)
    masks = _Masks(recipe, producers(piece.operators), output)
    if not condition.is_constant and condition not in masks.made_by:
        return
    require(
        all((x.dtype, x.quantization) == (output.dtype, quantization_of(output)) for x in (a, b)),
        "it also rescales",
    )
    require(
        piece.operator.kind == "SELECT_V2" or condition.shape == output.shape,
        "its condition picks whole rows",
    )
    mask = masks.of(condition)
    halves = [masks.combined("MINIMUM", a, mask), masks.combined("MINIMUM", b, masks.opposite(mask))]
    yield recipe.finish(masks.combined("MAXIMUM", *halves))


class _Masks:
    """Each has the type and the quantisation of `like`."""

    def __init__(self, recipe: Recipe, made_by: dict[Tensor, Operator], like: Tensor) -> None:
        self._recipe, self.made_by, self._like = recipe, made_by, like

    def of(self, flags: Tensor) -> Tensor:
        require(flags.dtype == "bool", "its condition is not boolean")
        if flags.is_constant:
            return self._constant(flags.values)
        require(flags in self.made_by, "its condition is an input")
        operator = self.made_by[flags]
        if operator.kind == "LOGICAL_NOT":
            return self.opposite(self.of(*operands(operator, 1)))
        if operator.kind in _CONNECTIVES:
            return self.combined(_CONNECTIVES[operator.kind], *map(self.of, operands(operator, 2)))
        require(operator.kind in COMPARISONS, f"its condition comes from {operator.label}")
        return self._compared(operator.kind, *operands(operator, 2))

    def opposite(self, mask: Tensor) -> Tensor:
        if mask.is_constant:
            return self._constant(mask.values > 0, True)
        return self._recipe.relabel(inverted(self._recipe, mask), self._like.quantization)

    def combined(self, kind: str, a: Tensor, b: Tensor) -> Tensor:
        if a.is_constant and b.is_constant and (a.size == 1 or b.size == 1 or a.shape == b.shape):
            values = (np.minimum if kind == "MINIMUM" else np.maximum)(a.values, b.values)
            return self._recipe.constant(values, a.dtype, a.quantization)
        return binary(self._recipe, kind, a, b)

    def _compared(self, kind: str, a: Tensor, b: Tensor) -> Tensor:
        recipe, dtype = self._recipe, self._like.dtype
        require(
            a.dtype == b.dtype == dtype != "int16", "what it compares and selects is not of one 8-bit type"
        )
        if a.quantization != b.quantization:
            require(any(each.is_constant and each.size == 1 for each in (a, b)), "it compares unlike scales")
            flags = recipe.add(kind, [a, b], max(a.shape, b.shape, key=np.prod), like=Tensor("", "bool", ()))
            ends = [self._constant(np.array([flag])) for flag in (True, False)]
            return recipe.add("SELECT_V2", [flags, *ends], flags.shape, like=self._like)  # becomes a table
        if kind in _OPPOSITES:
            return self.opposite(self._compared(_OPPOSITES[kind], a, b))
        if kind == "NOT_EQUAL":
            return self.combined("MAXIMUM", self._compared("GREATER", a, b), self._compared("LESS", a, b))
        steep = form(dtype, quantization_of(a).scale / 256, int(np.iinfo(dtype).min))
        difference = binary(recipe, "SUB", *((a, b) if kind == "GREATER" else (b, a)), steep)
        return recipe.relabel(difference, self._like.quantization)

    def _constant(self, flags: Array, is_opposite: bool = False) -> Tensor:
        """Axes along which it does not change are left to broadcasting."""
        for axis in range(flags.ndim):
            if (flags == (first := flags.take([0], axis))).all():
                flags = first
        limits = np.iinfo(self._like.dtype)
        values = np.where(flags != is_opposite, limits.max, limits.min)
        return self._recipe.constant(values, self._like.dtype, self._like.quantization)


RULE = Rule("select-as-extremes", rewrites)
