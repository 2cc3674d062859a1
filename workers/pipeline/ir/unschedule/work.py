"""A command, or all the stripes and slices of one layer, with Locations in place of addresses."""

from dataclasses import dataclass, field
from typing import NamedTuple

from workers.npu.commands import Dma, Kernel, Span
from workers.pipeline.ir.unschedule.fragments import Fragment, Location


class Slice(NamedTuple):
    """Some output channels: a kernel that computes them, with its streams among the constants."""

    kernel: Kernel
    weights: tuple[Span, ...]
    scales: tuple[Span, ...]


class Member(NamedTuple):
    """A kernel of the original, as a part of one of a Work's kernels."""

    number: int
    link: int  # the position in the chain
    row: int = 0
    channel: int = 0


@dataclass(eq=False, slots=True)
class Work:
    """A kernel, a chain of them, or a DMA between tensors. Only the layouts of its views count."""

    kernels: list[Kernel]
    inputs: list[Location]  # as in `views_of` or `dma_operands`
    output: Location | None  # None if it stays in the accumulators
    needs: set[Fragment]  # all that it reads
    tables: tuple[Span | None, ...] = ()  # for each kernel, among the constants
    slices: list[Slice] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    dma: Dma | None = None
    writes: list[Fragment] = field(default_factory=list)
