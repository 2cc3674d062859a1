"""Edits of a .tosa file.

A flatbuffer's references all point forwards. So new tables go in front of the whole old file, and point into
it for all that stays, whose schema we then need not know.
"""

from collections.abc import Collection, Mapping, Sequence

import flatbuffers
import numpy as np

from workers.pipeline.formats.table import Table
from workers.pipeline.formats.tosa.read import (
    BLOCK,
    DTYPES,
    GRAPH,
    KINDS,
    OPERATOR,
    REGION,
    TENSOR,
    TosaGraph,
)
from workers.pipeline.graph.model import Operator, Tensor

_ALIGNMENT = 16
_DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
_PROPAGATE_NAN = 1


def with_outputs(source: TosaGraph, outputs: Sequence[Tensor]) -> bytes:
    editor = _Editor(source)
    return editor.finish({BLOCK.outputs: editor.names([tensor.name for tensor in outputs])})


def with_copies(source: TosaGraph, operands: Mapping[Operator, Collection[int]]) -> bytes:
    """Each operator reads a copy of those of its inputs: a CLAMP to the type's whole range."""
    editor = _Editor(source)
    tensors = [editor.kept(each.position) for each in source.block.tables(BLOCK.tensors)]
    edited = {source.indices[operator]: operator for operator in operands}
    operators = []
    for index, table in enumerate(source.block.tables(BLOCK.operators)):
        if not (operator := edited.get(index)):
            operators.append(editor.kept(table.position))
            continue
        names = [tensor.name for tensor in operator.inputs]
        for position in operands[operator]:
            names[position] = f"{operator.name}/copy of input {position}"
            tensors.append(editor.tensor(names[position], operator.inputs[position]))
            operators.append(editor.clamp(operator.inputs[position], names[position]))
        references = editor.references(table, OPERATOR.attribute, OPERATOR.outputs)
        operators.append(editor.operator(operator.kind, references | {OPERATOR.inputs: editor.names(names)}))
    return editor.finish({BLOCK.operators: editor.vector(operators), BLOCK.tensors: editor.vector(tensors)})


class _Editor:
    """Its methods return the builder's offsets."""

    def __init__(self, source: TosaGraph) -> None:
        self._source, self._old = source, source.file + bytes(-len(source.file) % _ALIGNMENT)
        self._builder = flatbuffers.Builder(len(self._old) + (1 << 16))
        self._builder.Prep(_ALIGNMENT, 0)
        self._builder.CreateByteVector(self._old)

    def kept(self, position: int) -> int:
        return len(self._old) - position

    def references(self, table: Table, *fields: int) -> dict[int, int]:
        places = {field: table.locate(field) for field in fields}
        return {field: self.kept(at + table.scalar(field, "I")) for field, at in places.items() if at}

    def names(self, names: Sequence[str]) -> int:
        return self.vector([self._builder.CreateString(name) for name in names])

    def vector(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def tensor(self, name: str, like: Tensor) -> int:
        label, shape = self._builder.CreateString(name), np.array(like.shape, np.int32)
        references = {TENSOR.label: label, TENSOR.shape: self._builder.CreateNumpyVector(shape)}
        return self._table(references, {TENSOR.type: _DTYPE_CODES[like.dtype]})

    def clamp(self, tensor: Tensor, result: str) -> int:
        limits = np.iinfo(tensor.dtype)
        low, high = (self._bytes(np.array(each, tensor.dtype).tobytes()) for each in (limits.min, limits.max))
        attribute = self._table({0: low, 1: high}, {2: _PROPAGATE_NAN})
        names = {OPERATOR.inputs: self.names([tensor.name]), OPERATOR.outputs: self.names([result])}
        return self.operator("CLAMP", {OPERATOR.attribute: attribute} | names)

    def operator(self, kind: str, references: dict[int, int]) -> int:
        # The attribute's type is one byte, which a little-endian word starts with.
        return self._table(
            references, dict.fromkeys((OPERATOR.kind, OPERATOR.attribute_type), KINDS.index(kind))
        )

    def finish(self, changes: dict[int, int]) -> bytes:
        """The file, with those fields of its block replaced."""
        source = self._source
        block = self._table(self.references(source.block, *BLOCK) | changes)
        region = self._table(
            self.references(source.region, REGION.label) | {REGION.blocks: self.vector([block])}
        )
        root = self._table(
            self.references(source.root, GRAPH.version) | {GRAPH.regions: self.vector([region])}
        )
        self._builder.Finish(root, b"TOSA")
        return bytes(self._builder.Output())

    def _bytes(self, data: bytes) -> int:
        self._builder.Prep(8, 8)
        return int(self._builder.CreateByteVector(data.ljust(8, b"\0")))

    def _table(self, references: Mapping[int, int], words: Mapping[int, int] = {}) -> int:
        self._builder.StartObject(1 + max(*references, *words))
        for field, offset in references.items():
            self._builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, word in words.items():
            self._builder.PrependUint32Slot(field, word, 0)
        return int(self._builder.EndObject())
