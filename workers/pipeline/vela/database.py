"""Regor's debug database as values. Operators are numbered in the order of `Model.operators`."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from farm.spec.build import Bound
from farm.spec.target import Target
from workers.pipeline.vela.regor import RegorOutput, reported_memories


class Extent(Struct, frozen=True, array_like=True):
    """The bytes of one tensor. Constants are not listed."""

    start: int
    end: int
    memory: str  # a `MemoryKind`
    layout: str  # "NHWC" or "NHCWB16"
    name: str


class OperatorCost(NamedTuple):
    """One operation of Regor's schedule that runs on the NPU."""

    operator: int
    cycles: int
    macs: int
    sram_bytes: int
    bound: Bound
    block: tuple[int, int, int] | None
    cascade: int | None


class QueueRow(NamedTuple):
    offset: int  # in bytes from the first command of the stream, of the last word that the operation emitted
    operator: int


class RegorDatabase:
    def __init__(self, output: RegorOutput, is_tosa: bool = False) -> None:
        """A TOSA graph's operators are numbered as in its file, with those that only give a constant."""
        self._tables = output.tables
        read = [(source, int(key)) for source, key in self._tables["source"] if key != "-1"]
        self._operators = {source: key if is_tosa else index for index, (source, key) in enumerate(read)}
        self._optimised = self._tables["optimised"]

    def passed_through(self) -> set[int]:
        """The operators that failed Regor's checks of what it supports."""
        sources = {source for _, source, kind in self._optimised if kind == "Passthrough"}
        return {self._operators[source] for source in sources if source in self._operators}

    @cached_property
    def streams(self) -> list[list[QueueRow]]:
        """What each command stream holds. Work attributed to nothing goes to the operator before."""
        operators = {key: self._operators.get(source) for key, source, _ in self._optimised}
        streams: dict[str, list[QueueRow]] = {key: [] for key, _ in self._tables["cmdstream"]}
        queue = self._tables["queue"]
        owners = _filled([operators.get(key) for _, _, key in queue])
        for (stream, offset, _), operator in zip(queue, owners, strict=True):
            streams[stream].append(QueueRow(int(offset), operator))
        return list(streams.values())

    def extents(self) -> list[Extent]:
        rows = self._tables["tensors"]
        return [Extent(int(start, 16), int(end, 16), *rest) for start, end, *rest in rows]

    def steps(self, target: Target) -> Iterator[OperatorCost]:
        """Regor keeps these for the last subgraph that it compiled, and no other."""
        memories = reported_memories(target)
        rows = [row for row in self._tables["perf"] if row[2] != "0"]
        cascades = {key: int(cascade) or None for key, cascade in self._tables["perf_debug"]}
        details = {key: rest for key, *rest in self._tables["perf_debug_main"]}
        owners = _filled([self._operators.get(row[1]) for row in rows])
        for (key, _, *numbers), operator in zip(rows, owners, strict=True):
            cycles, macs, sram, compute, *accesses = map(int, numbers)
            mac_cycles, output_cycles, height, width, depth = (int(n or 0) for n in details.get(key, "00000"))
            limits: list[tuple[int, Bound]] = [
                (compute, "macs" if mac_cycles >= max(output_cycles, 1) else "output")
            ]
            for kind, access in zip(memories, accesses, strict=True):
                limits.append((access, "sram" if kind == "Sram" else "flash"))
            block = (height, width, depth) if depth else None
            yield OperatorCost(operator, cycles, macs, sram, max(limits)[1], block, cascades.get(key))


def _filled(operators: list[int | None]) -> Iterator[int]:
    last = next((operator for operator in operators if operator is not None), 0)
    for operator in operators:
        last = last if operator is None else operator
        yield last
