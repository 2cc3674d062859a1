"""A compiled network in no container: command streams, the host's steps between them, and their memory."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Protocol, runtime_checkable

from farm.spec.build import Footprint
from farm.spec.target import Target
from workers.npu.commands import Command, Kernel
from workers.npu.decode import decode
from workers.npu.payload import Payload, unpack_payload
from workers.pipeline.graph.model import Model, Operator, Subgraph, Tensor

# The names of the subgraphs that we add, each of one stream that runs once.
LOADER = "npu-farm loader"  # of resident weights
KEEPER = "npu-farm keeper"  # does nothing, but keeps the runtime out of its scratch

# A host step in which the runtime copies a stream's outputs out of the arena, or the next one's inputs in.
HANDOVER = "HANDOVER"


@dataclass(frozen=True, eq=False)
class Stream:
    """One call of the NPU's driver, and the regions that its commands address."""

    driver_data: bytes | memoryview
    constants: bytes | memoryview
    scratch: Tensor  # the stream's window on the arena, which takes in its operands
    cache: Tensor | None  # only where the cache is a memory of its own

    @cached_property
    def payload(self) -> Payload:
        """Raises `NpuError` if the driver's data is corrupt, as `commands` does."""
        return unpack_payload(bytes(self.driver_data))

    @cached_property
    def commands(self) -> list[Command]:
        return decode(self.payload.commands, self.payload.accelerator)

    @cached_property
    def kernels(self) -> list[Kernel]:
        return [command for command in self.commands if isinstance(command, Kernel)]


class Berth(NamedTuple):
    """A model's place in an arena that several share, as offsets."""

    shared: int  # below this, every model may write
    start: int  # of its own part, for state and resident weights
    end: int
    total: int  # the end of the last model's


class Container(Protocol):
    """The file that an Image was read from. Only `formats` knows what is in it."""

    @property
    def flash_bytes(self) -> int:
        """The size of its commands and constants."""

    @property
    def copies_inputs(self) -> bool:
        """Whether its runtime copies the caller's inputs into the arena, so that they may be overwritten."""

    @property
    def isolates_streams(self) -> bool:
        """Whether each stream has constants of its own, and finds nothing that an earlier one left."""

    def runtime_bytes(self) -> int:
        """What its runtime needs in the arena beside the tensors."""

    def remarks(self, saved: int) -> list[str]:
        """Sentences for the user about its runtime, once a tune has saved that many bytes of arena."""

    def faults(self) -> list[str]:
        """A sentence for each thing in it that its runtime or the driver would trip over."""

    def write(self, image: "Image") -> bytes:
        """The same file, with the streams and the offsets of an Image made from the one that it gave."""


@runtime_checkable
class KeepingContainer(Protocol):
    """A Container whose runtime can leave a part of the arena alone, from one inference to the next."""

    def kept_bytes(self) -> int:
        """How much of the arena, from its start, its runtime never takes for a kernel's own use."""

    def write_keeping(self, image: "Image", idle: Stream, loader: Stream | None) -> bytes:
        """As `write`, with the scratch of `idle` among the `kept_bytes`, and a loader of resident weights."""


@dataclass(frozen=True, eq=False)
class Image:
    """It is shared, so nothing in it may be edited."""

    model: Model  # each of its operators is a stream, or else a step of the host's
    container: Container
    streams: dict[Operator, Stream] = field(default_factory=dict)  # in the order of the model's operators
    offsets: dict[Tensor, int] = field(default_factory=dict)  # in the arena; the runtime places the rest

    @cached_property
    def kernels(self) -> list[Kernel]:
        return [kernel for stream in self.streams.values() for kernel in stream.kernels]

    @cached_property
    def first_kernels(self) -> dict[Operator, int]:
        """Where each stream's kernels start in `kernels`."""
        starts = accumulate((len(stream.kernels) for stream in self.streams.values()), initial=0)
        return dict(zip(self.streams, starts, strict=False))

    @property
    def loader(self) -> Subgraph | None:
        return next((each for each in self.model.subgraphs[1:] if each.name == LOADER), None)

    @property
    def resident(self) -> Tensor | None:
        """The weights that stay in the arena between inferences."""
        operators = self.loader.operators if self.loader else []
        return next((tensor for each in operators if each in self.streams for tensor in each.outputs), None)

    @property
    def first_time_streams(self) -> list[Stream]:
        """Those of the loader and the keeper."""
        graphs = (each for each in self.model.subgraphs[1:] if each.name in (LOADER, KEEPER))
        return [self.streams[each] for graph in graphs for each in graph.operators if each in self.streams]

    @property
    def recurring_commands(self) -> list[list[Command]]:
        """Those of the other streams, which `cycles` counts."""
        return [each.commands for each in self.streams.values() if each not in self.first_time_streams]

    @property
    def unplanned_bytes(self) -> int:
        return sum(each.nbytes for each in self.arena_tensors if each not in self.offsets)

    @property
    def host_steps(self) -> list[Operator]:
        """The operators on the CPU."""
        return [each for each in self.model.operators() if each not in self.streams and each.kind != HANDOVER]

    @property
    def separate_io(self) -> bool:
        return any(stream.payload.separate_io for stream in self.streams.values())

    @property
    def arena_tensors(self) -> list[Tensor]:
        """All that takes room in the arena, whether or not it has an offset."""
        scratches = (stream.scratch for stream in self.streams.values())
        return [each for each in dict.fromkeys([*self.model.tensors(), *scratches]) if not each.is_constant]

    @cached_property
    def completed(self) -> dict[Operator, list[Tensor]]:
        """For each stream, the outputs that must be whole when it ends.

        Vela 3 hands a half-filled concatenation to the stream that fills the rest as one of its inputs.
        """
        last_writers = {
            tensor: operator for operator in self.model.operators() for tensor in operator.outputs
        }
        exposed = last_writers.keys() - {tensor for operator in self.streams for tensor in operator.inputs}
        exposed |= {tensor for operator in self.host_steps for tensor in operator.inputs}
        exposed |= {tensor for graph in self.model.subgraphs for tensor in graph.outputs}
        return {
            operator: [
                each
                for each in operator.outputs
                if last_writers[each] is operator and each in exposed and not each.is_constant
            ]
            for operator in self.streams
        }

    @cached_property
    def handed_on(self) -> set[Tensor]:
        """The tensors that pass from stream to stream, and that no one of them has to write in full."""
        written = {
            tensor for operator in self.streams for tensor in operator.outputs if not tensor.is_variable
        }
        return written.difference(*self.completed.values())

    def footprint(self, target: Target) -> Footprint:
        tensors, offsets = self.arena_tensors, self.offsets
        planned = max((offsets[each] + each.nbytes for each in tensors if each in offsets), default=0)
        arena = planned + self.unplanned_bytes
        cache = max((stream.cache.nbytes for stream in self.streams.values() if stream.cache), default=0)
        flash = self.container.flash_bytes
        sizes = ((target.arena_port, arena), (target.cache_port, cache), (target.const_port, flash))
        sram = sum(size for port, size in sizes if target.is_sram(port))
        return Footprint(arena, cache, sram, flash, self.resident.nbytes if self.resident else 0)
