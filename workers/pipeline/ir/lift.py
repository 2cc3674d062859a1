"""An unscheduled Image to a Program."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from workers.npu.commands import ARENA, CONSTANTS, Wait
from workers.npu.emit.ranges import ranges_of
from workers.npu.relayout import with_nhwc_sums
from workers.npu.rounding import round_up
from workers.pipeline.graph.flow import called_subgraphs
from workers.pipeline.graph.model import Operator, Subgraph, Tensor
from workers.pipeline.image import Image
from workers.pipeline.ir.buffers import ALIGNMENT
from workers.pipeline.ir.lift_commands import CannotLiftError, CommandLifter, TensorMap
from workers.pipeline.ir.parts import Barrier, Node, Part, Use
from workers.pipeline.ir.program import Program


def lift(
    lowering: Image, extents: Sequence[tuple[int, int]], sources: Sequence[int], keep_input: bool = False
) -> Program:
    """`extents` has where each tensor starts and ends in the arena, and `sources` each `Part.source`."""
    return _Lifter(lowering, extents, sources).program(keep_input)


class _Lifter:
    def __init__(self, lowering: Image, extents: Sequence[tuple[int, int]], sources: Sequence[int]) -> None:
        self._model, self._streams = lowering.model, lowering.streams
        streams = self._streams.values()
        scratches = {stream.scratch for stream in streams}
        self._offsets = {
            tensor: offset for tensor, offset in lowering.offsets.items() if tensor not in scratches
        }
        self._accelerator = next(iter(streams)).payload.accelerator
        decoded = with_nhwc_sums([each.commands for each in streams], self._accelerator)
        self._commands = dict(zip(self._streams, decoded, strict=True))
        # Each subgraph has constants of its own. They are put end to end.
        self._constants, starts = bytearray(), {}
        for data in dict.fromkeys(bytes(stream.constants) for stream in streams):
            starts[data] = len(self._constants)
            self._constants += data + bytes(-len(data) % ALIGNMENT)
        self._origins = {
            operator: {
                CONSTANTS: starts[bytes(stream.constants)],
                ARENA: lowering.offsets.get(stream.scratch, 0),
            }
            for operator, stream in self._streams.items()
        }
        self._tensors = TensorMap(self._all_extents(extents))
        self._lifter = CommandLifter(self._tensors, self._accelerator, sources)

    def program(self, keep_input: bool) -> Program:
        main, others = self._model.main, self._model.subgraphs[1:]
        # An initialiser runs first, and only once. It is lifted last, which is its place in the file.
        initialisers = self._initialisers()
        for graph in initialisers:
            self._skip_last_reshapes(graph)
        nodes = list(self._nodes(main.operators))
        once = [node for graph in initialisers for node in self._nodes(graph.operators)]
        # Another subgraph may run at any CPU operator, so its tensors keep their bytes throughout.
        lasting = [tensor for tensor in main.tensors if tensor.is_variable]
        lasting += [tensor for graph in others for tensor in graph.tensors]
        kept = (*self._barrier(lasting, []).uses, *(use for node in once for use in node.uses))
        first = (*self._barrier([], main.inputs).uses, *(use._replace(writes=True) for use in kept))
        last = self._barrier(main.outputs + (main.inputs if keep_input else []), []).uses
        last += tuple(use._replace(writes=False) for use in kept)
        aliases = {
            position: self._tensors.locate(self._offsets[tensor], 1)
            for position, tensor in enumerate(self._model.tensors())
            if tensor in self._offsets
        }
        return Program(
            self._accelerator,
            _with_scales_apart([Barrier(first), *nodes, *once, Barrier(last)]),
            self._tensors.buffers(
                fixed={use.tensor for use in kept} | {each.tensor for each in aliases.values()}
            ),
            bytes(self._constants),
            aliases,
        )

    def _initialisers(self) -> list[Subgraph]:
        """The subgraphs, other than the main one, in which the NPU has work."""
        calls = (each for each in self._model.main.operators if each.kind == "CALL_ONCE")
        called_once = [graph for operator in calls for graph in called_subgraphs(operator, self._model)]
        found = [graph for graph in self._model.subgraphs[1:] if self._streams.keys() & graph.operators]
        if any(graph not in called_once for graph in found):
            raise CannotLiftError("the NPU also runs a subgraph under IF or WHILE")
        return found

    def _all_extents(self, listed: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        """Vela lists a tensor from the start of its stream's scratch, which for a subgraph may have moved."""
        extents = Counter(listed)
        for operator, origins in self._origins.items():
            if origin := origins[ARENA]:
                for tensor in filter(self._offsets.__contains__, operator.outputs):
                    start = self._offsets[tensor] - origin
                    extents[start, start + round_up(tensor.nbytes, ALIGNMENT)] -= 1
                commands = (each for each in self._commands[operator] if not isinstance(each, Wait))
                spans = (span for each in commands for span in ranges_of(each, self._accelerator).writes)
                extents.update(
                    (origin + span.address, origin + span.end) for span in spans if span.region == ARENA
                )
        return [*+extents, *((at, at + max(tensor.nbytes, 1)) for tensor, at in self._offsets.items())]

    def _skip_last_reshapes(self, graph: Subgraph) -> None:
        """Let an initialiser's streams write each variable in its place, if a RESHAPE copies it there."""
        for operator in takewhile(lambda each: each.kind == "RESHAPE", reversed(graph.operators)):
            source, target = operator.inputs[0], operator.outputs[0]
            if source in self._offsets and target in self._offsets:
                self._tensors.merge(self._offsets[source], self._offsets[target])

    def _nodes(self, operators: list[Operator]) -> Iterator[Node]:
        for operator in operators:
            if operator in self._streams:
                yield self._barrier(operator.inputs, [], starts_stream=True)
                yield from self._lifter.nodes(self._commands[operator], self._origins[operator])
                yield self._barrier(operator.outputs, [])
            else:
                yield self._barrier(operator.inputs, operator.intermediates + operator.outputs)

    def _barrier(
        self, reads: Iterable[Tensor], writes: Iterable[Tensor], starts_stream: bool = False
    ) -> Barrier:
        uses = []
        for is_write, tensors in ((False, reads), (True, writes)):
            for tensor in filter(self._offsets.__contains__, tensors):
                size = max(tensor.nbytes, 1)
                index, start = self._tensors.locate(self._offsets[tensor], size)
                uses.append(Use(index, is_write, start, start + size))
        return Barrier(tuple(uses), starts_stream)


def _with_scales_apart(nodes: list[Node]) -> list[Node]:
    weighted = [node for node in nodes if isinstance(node, Part) and node.kernel.weights]
    variants = Counter(
        weights for weights, _ in {(each.kernel.weights, each.kernel.scales) for each in weighted}
    )
    return [
        dataclasses.replace(node, scales_apart=True)
        if isinstance(node, Part) and variants[node.kernel.weights] > 1
        else node
        for node in nodes
    ]
