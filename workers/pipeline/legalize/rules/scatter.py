"""SCATTER_ND([2, 0], [a, b], 4 rows) = CONCATENATION(b, zeros, a, zeros).

The rows that no index names hold the zero point in the reference kernel, and stored zeros in Regor's build.
"""

import math
from collections.abc import Iterator

import numpy as np

from workers.pipeline.legalize.operands import MISFIT, flat_indices, operands, quantization_of, require
from workers.pipeline.legalize.recipe import Recipe, check_copies
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule


def rewrites(piece: Piece) -> Iterator[Rewrite]:
    if piece.kinds != ("SCATTER_ND",):
        return
    (indices, updates, _), output = operands(piece.operator, 3), piece.output
    targets = flat_indices(indices, output.shape)
    require(len(set(targets)) == len(targets), "it adds several updates to one place")
    count = math.prod(output.shape[: indices.shape[-1]])
    length, recipe = output.size // count, Recipe(output)
    require(updates.size == len(targets) * length, MISFIT)
    rows = recipe.reshape(updates, (1, 1, len(targets), length))
    quantization = quantization_of(updates)
    zeros = recipe.constant(np.full((1, 1, 1, length), quantization.zero_point), updates.dtype, quantization)
    sources = {target: source for source, target in enumerate(targets)}
    check_copies(count)
    parts = [recipe.part(rows, 2, sources[row], 1) if row in sources else zeros for row in range(count)]
    yield recipe.finish(recipe.concat(parts, 2))


RULE = Rule("scatter-as-slices", rewrites)
