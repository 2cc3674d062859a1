"""An Ethos-U delegate's data: named blocks that hold what Vela's raw format does."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from farm.spec.errors import ModelError
from workers.pipeline.graph.errors import damaged

ALIGNMENT = 16

_HEADER = struct.Struct("<16sIB11x")  # the name, the length, and whether the data is a key into a .ptd file
_FIRST, _LAST = "vela_bin_stream", "vela_end_stream"
_REQUIRED = ("cmd_data", "weight_data", "inputs", "outputs")
_SCRATCHES = ("scratch_size", "scratch_data")  # until ExecuTorch 0.6 the scratch itself is in the file
_RANKS = (6, 4)  # 4 until ExecuTorch 0.7
_MOST_OPERANDS = 1024


class Operand(NamedTuple):
    shape: tuple[int, ...]
    width: int
    offset: int
    region: int  # the runtime ignores it


class Blocks:
    def __init__(self, data: memoryview) -> None:
        self._blocks: dict[str, bytes | memoryview] = {}
        position = 0
        while position < len(data):
            label, size, is_external = _HEADER.unpack_from(data, position)
            name, start = label.partition(b"\0")[0].decode(errors="replace"), position + _HEADER.size
            _admit(name, is_external)
            position = start + size + -size % ALIGNMENT
            if position > len(data) or name in self._blocks:
                raise damaged(f"a delegate's block {name!r} is cut short or repeated")
            self._blocks[name] = data[start : start + size]
        names = list(self._blocks)
        if names[:1] + names[-1:] != [_FIRST, _LAST] or not set(_REQUIRED) <= set(names):
            raise damaged(f"an Ethos-U delegate has only the blocks {names}")
        if sum(name in names for name in _SCRATCHES) != 1:
            raise damaged("an Ethos-U delegate does not give one size for its scratch")
        self.driver_data, self.constants = self._blocks["cmd_data"], self._blocks["weight_data"]
        self.inputs, self.outputs = (_operands(self._blocks[name]) for name in ("inputs", "outputs"))
        self.holds_scratch = "scratch_data" in names
        self.scratch_bytes: int = (
            len(self._blocks["scratch_data"])
            if self.holds_scratch
            else struct.unpack("<I", self._blocks["scratch_size"])[0]
        )

    def rewritten(
        self,
        driver_data: bytes | memoryview,
        constants: bytes | memoryview,
        scratch_bytes: int,
        inputs: Sequence[int],
        outputs: Sequence[int],
    ) -> bytes:
        """The same blocks in the same layout. `inputs` and `outputs` are their new offsets."""
        blocks = self._blocks | {
            "cmd_data": driver_data,
            "weight_data": constants,
            "inputs": _packed(self.inputs, inputs),
            "outputs": _packed(self.outputs, outputs),
        }
        if self.holds_scratch:
            blocks["scratch_data"] = bytes(scratch_bytes)
        else:
            blocks["scratch_size"] = struct.pack("<I", scratch_bytes)
        return b"".join(
            _HEADER.pack(name.encode(), len(data), False) + data + bytes(-len(data) % ALIGNMENT)
            for name, data in blocks.items()
        )


def _admit(name: str, is_external: bool) -> None:
    if is_external:
        raise ModelError(
            f"The .pte keeps external weights: its block {name!r} is stored apart from its delegate, as for "
            "a .ptd file. Export it again with all blocks inside the delegate."
        )
    if name.startswith("persistent"):
        raise ModelError(
            f"The .pte has persistent state (the block {name!r}), which is not supported. "
            "Export it again with the state as an input and an output."
        )
    if name not in (_FIRST, _LAST, *_REQUIRED, *_SCRATCHES):
        raise ModelError(
            f"An Ethos-U delegate has the unknown block {name!r}. "
            "The .pte is damaged, or comes from a newer ExecuTorch than 1.7."
        )


def _operands(block: bytes | memoryview) -> list[Operand]:
    [count] = struct.unpack_from("<i", block)
    for rank in _RANKS:
        if len(block) == 4 + count * 4 * (rank + 3) and count <= _MOST_OPERANDS:
            return [
                Operand(row[:rank], *row[rank:]) for row in struct.iter_unpack(f"<{rank + 3}i", block[4:])
            ]
    raise damaged(f"a delegate lists {count:,} inputs or outputs in {len(block):,} bytes")


def _packed(operands: Sequence[Operand], offsets: Sequence[int]) -> bytes:
    words = [len(operands)]
    for each, offset in zip(operands, offsets, strict=True):
        words += (*each.shape, each.width, offset, each.region)
    return struct.pack(f"<{len(words)}i", *words)
