"""What a .pte file's flatbuffer says: its methods, and where its Ethos-U delegates' data lie."""

import math
import struct
from dataclasses import dataclass
from typing import NamedTuple

from workers.pipeline.formats.table import Allowance, Table, field_names, item
from workers.pipeline.graph.errors import damaged

MAX_ITEMS = 1_000_000

ETHOS_U_BACKENDS = ("EthosUBackend", "ArmBackend")  # the second until ExecuTorch 0.5

# The fields of each table, in the order of ExecuTorch's program.fbs.
PROGRAM = field_names("version plans buffers inline_data segments constant_segment mutable_segments named")
SEGMENT = field_names("offset size")
_PLAN = field_names("label container values inputs outputs chains operators delegates buffer_sizes")
_CHAIN = field_names("inputs outputs instructions")
_UNION = field_names("type content")
_CALL = field_names("callee arguments scratch")
_DELEGATE = field_names("backend data specs")
_REFERENCE = field_names("in_segment number")
_TENSOR = field_names("type storage_offset sizes order requires_grad buffer allocation")

_KERNEL_CALL, _DELEGATE_CALL = 1, 2
_TENSOR_VALUE, _TENSOR_LISTS = 5, (10, 11)
_WIDTHS = {2: 2, 3: 4, 4: 8, 5: 2, 6: 4, 7: 8, 14: 4, 15: 2, 22: 2, 27: 2, 28: 4, 29: 8}  # the rest have 1

# It follows the identifier, if there are segments: its length, the flatbuffer's, and where they start.
EXTENDED_HEADER = struct.Struct("<8x4sIQQ")


class DataPlace(NamedTuple):
    """Where a delegate's data is. Equal delegates share theirs."""

    in_segment: bool
    holder: int  # which of the program's segments, or of its inline data
    start: int
    size: int


class Call(NamedTuple):
    label: str  # the operator, such as "aten::sort", or the delegate's back end
    tensors: tuple[int, ...]  # the values that it reads or writes
    place: DataPlace | None = None  # only an Ethos-U delegate has one
    has_planned_scratch: bool = False


class Method(NamedTuple):
    calls: list[Call]
    edges: frozenset[int]  # the values that are its inputs and outputs
    planned: dict[int, int]  # the bytes of each value that its memory plan places
    planned_bytes: int


@dataclass(frozen=True)
class PteProgram:
    methods: list[Method]
    specs: dict[str, str]  # the compile specs of its first Ethos-U delegate

    @property
    def calls(self) -> list[Call]:
        return [call for method in self.methods for call in method.calls]

    @property
    def places(self) -> list[DataPlace]:
        """In the order of their first calls."""
        return list(dict.fromkeys(call.place for call in self.calls if call.place))


def read_program(file: bytes) -> PteProgram:
    """Reads out of bounds raise `struct.error`."""
    reader = _ProgramReader(file)
    return PteProgram(reader.methods(), reader.specs)


def segment_base(file: bytes | bytearray) -> int | None:
    magic, _, _, base = EXTENDED_HEADER.unpack_from(file)
    return base if magic == b"eh00" else None


class _ProgramReader:
    def __init__(self, file: bytes) -> None:
        self._file, self._take = file, Allowance(MAX_ITEMS)
        self._root = Table(memoryview(file), 0)
        self._inline = self._take.tables(self._root, PROGRAM.inline_data)
        self._segments = [self._segment(each) for each in self._take.tables(self._root, PROGRAM.segments)]
        self.specs: dict[str, str] = {}

    def methods(self) -> list[Method]:
        return [self._method(plan) for plan in self._take.tables(self._root, PROGRAM.plans)]

    def _segment(self, table: Table) -> tuple[int, int]:
        base, size = segment_base(self._file), table.scalar(SEGMENT.size, "Q")
        start = (base or 0) + table.scalar(SEGMENT.offset, "Q")
        if size and (not base or start + size > len(self._file)):
            raise damaged(f"it has a segment beyond its {len(self._file):,} bytes")
        return start, size

    def _method(self, plan: Table) -> Method:
        take = self._take
        values = [_union(each) for each in take.tables(plan, _PLAN.values)]
        operators = [take.text(each.blob(0)) for each in take.tables(plan, _PLAN.operators)]
        delegates = [self._delegate(each) for each in take.tables(plan, _PLAN.delegates)]
        calls = []
        for chain in take.tables(plan, _PLAN.chains):
            for kind, call in map(_union, take.tables(chain, _CHAIN.instructions)):
                if call and kind == _KERNEL_CALL:
                    label = item(operators, call.scalar(_CALL.callee, "i"), "operator")
                    calls.append(Call(label, self._tensors(call, values)))
                elif call and kind == _DELEGATE_CALL:
                    label, place = item(delegates, call.scalar(_CALL.callee, "i"), "delegate")
                    calls.append(
                        Call(label, self._tensors(call, values), place, _CALL.scratch in call.fields)
                    )
        planned = {
            number: self._tensor_bytes(value)
            for number, (kind, value) in enumerate(values)
            if value and kind == _TENSOR_VALUE and value.locate(_TENSOR.allocation)
        }
        edges = take.numbers(plan, _PLAN.inputs, "i") + take.numbers(plan, _PLAN.outputs, "i")
        sizes = take.numbers(plan, _PLAN.buffer_sizes, "q")[1:]  # the runtime ignores the first
        if not all(0 <= size < 1 << 40 for size in sizes):
            raise damaged("its memory plan has an impossible size")
        return Method(calls, frozenset(edges), planned, sum(sizes))

    def _tensors(self, call: Table, values: list[tuple[int, Table | None]]) -> tuple[int, ...]:
        tensors: list[int] = []
        for number in self._take.numbers(call, _CALL.arguments, "i"):
            kind, value = item(values, number, "value")
            if kind == _TENSOR_VALUE:
                tensors.append(number)
            elif value and kind in _TENSOR_LISTS:
                tensors += self._take.numbers(value, 0, "i")
        return tuple(dict.fromkeys(tensors))

    def _tensor_bytes(self, tensor: Table) -> int:
        if tensor.length(_TENSOR.sizes) > 16:  # ExecuTorch's own limit
            raise damaged("a tensor has more than 16 dimensions")
        sizes: tuple[int, ...] = tensor.numbers(_TENSOR.sizes, "i")
        return math.prod(sizes) * _WIDTHS.get(tensor.scalar(_TENSOR.type, "b"), 1)

    def _delegate(self, delegate: Table) -> tuple[str, DataPlace | None]:
        take = self._take
        backend, reference = take.text(delegate.blob(_DELEGATE.backend)), delegate.table(_DELEGATE.data)
        if backend not in ETHOS_U_BACKENDS:
            return backend, None
        if reference is None:
            raise damaged("an Ethos-U delegate has no data")
        self.specs = self.specs or {
            take.text(each.blob(0)): take.text(each.blob(1))
            for each in take.tables(delegate, _DELEGATE.specs)
        }
        number = reference.scalar(_REFERENCE.number, "I")
        if reference.scalar(_REFERENCE.in_segment, "b"):
            return backend, DataPlace(True, number, *item(self._segments, number, "segment"))
        return backend, DataPlace(False, number, *item(self._inline, number, "delegate data").vector(0, "B"))


def _union(table: Table) -> tuple[int, Table | None]:
    return table.scalar(_UNION.type, "B"), table.table(_UNION.content)
