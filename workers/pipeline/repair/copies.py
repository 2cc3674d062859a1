"""op(x) = op(copy(x)) = copy(op(x)). A copy keeps Regor from merging an operator with its neighbours."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.formats.tflite.graph import Operator, Tensor
from workers.pipeline.legalize.draft import Replacement
from workers.pipeline.legalize.recipe import Recipe

RULE_NAME = "separating-copy"
_TYPES = ("int8", "uint8", "int16", "int32")


def can_copy(tensor: Tensor) -> bool:
    return tensor.dtype in _TYPES and tensor.size > 0 and not tensor.is_constant and not tensor.is_variable


def with_copies(replacement: Replacement, tensors: Collection[Tensor], reshaped: bool) -> Replacement:
    """The same work, done on copies of those inputs and outputs.

    Regor may in turn merge a slice or a concatenation with a copy, or give both tensors one layout. It does
    neither across a change of shape, which a `reshaped` copy has.
    """
    written = {tensor for operator in replacement.operators for tensor in operator.outputs}
    owner = replacement.originals[-1].name
    twins = {
        tensor: replace(tensor, name=f"{owner}/copy_{len(replacement.operators)}_{number}", signature=None)
        for number, tensor in enumerate(tensors)
    }
    before = [each for x, twin in twins.items() if x not in written for each in _copy(x, twin, reshaped)]
    after = [each for y, twin in twins.items() if y in written for each in _copy(twin, y, reshaped)]
    work = [
        replace(
            operator,
            inputs=[twins.get(each, each) for each in operator.inputs],
            outputs=[twins.get(each, each) for each in operator.outputs],
        )
        for operator in replacement.operators
    ]
    return replace(replacement, operators=before + work + after)


def _copy(source: Tensor, destination: Tensor, reshaped: bool) -> list[Operator]:
    recipe = Recipe(destination)
    x = recipe.reshape(source, _other_shape(source) if reshaped else source.shape or (1,))
    lowest = recipe.constant([np.iinfo(x.dtype).min], x.dtype, x.quantization)
    return recipe.finish(
        recipe.add("MAXIMUM", [x, lowest], x.shape, schema.MaximumMinimumOptionsT())
    ).operators


def _other_shape(tensor: Tensor) -> tuple[int, int]:
    """A shape of two axes that differs in depth, which stays large where it can: the NPU is quicker so."""
    *outer, depth = tensor.shape or (1,)
    width = next((size for size in reversed(outer) if size > 1), None)
    return (tensor.size // (width * depth), width * depth) if width else (depth, 1)
