"""Vela's unscheduled build to a Program."""

import dataclasses
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from farm.spec.options import VelaOptions
from workers.npu.commands import ARENA, BRICK, CONSTANTS, INTERNAL, Dma, FeatureMap, Kernel, Span, Storage
from workers.npu.decode import decode
from workers.npu.emit.ranges import bounds
from workers.npu.relayout import with_nhwc_sums
from workers.npu.rounding import round_up
from workers.pipeline.formats.tflite.compiled import NpuOperator, arena_offsets, is_npu, npu_operators
from workers.pipeline.formats.tflite.graph import Tensor
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.ir.buffers import ALIGNMENT, Buffer, Grid
from workers.pipeline.ir.parts import CONSTANT, Barrier, Node, Part, Use
from workers.pipeline.ir.program import Alias, Program
from workers.pipeline.legalize.prepare import VelaBuild

# With these, every tensor has an address of its own and every operation runs whole.
LOWERING = VelaOptions(
    tensor_allocator="LinearAlloc",
    disabled_features=("Cascading", "WeightBuffering", "ReuseIFM", "FMStaging"),
)
_WORD = 4


class CannotLiftError(Exception):
    """The lowering holds something that we do not reschedule. The message completes "because ..."."""


def lift(lowering: VelaBuild, keep_input: bool = False) -> Program:
    return _Lifter(lowering).program(keep_input)


class _Lifter:
    def __init__(self, lowering: VelaBuild) -> None:
        self._lowering = lowering
        self._model = read_model(lowering.file)
        self._streams = npu_operators(self._model)
        scratches = {tensor for npu in self._streams for tensor in (npu.scratch, npu.fast_scratch)}
        self._offsets = {
            tensor: offset for tensor, offset in arena_offsets(self._model).items() if tensor not in scratches
        }
        self._extents = _merged(
            [(extent.start, extent.end) for extent in lowering.extents]
            + [(offset, offset + max(tensor.nbytes, 1)) for tensor, offset in self._offsets.items()]
        )
        self._starts = [start for start, _ in self._extents]
        self._views: list[set[FeatureMap]] = [set() for _ in self._extents]
        self._kernel_count = 0
        payloads = [npu.driver_payload for npu in self._streams]
        decoded = [decode(each.commands, each.accelerator) for each in payloads]
        self._commands = with_nhwc_sums(decoded, payloads[0].accelerator)

    def program(self, keep_input: bool) -> Program:
        main, payload = self._model.main, self._streams[0].driver_payload
        if any(is_npu(operator) for graph in self._model.subgraphs[1:] for operator in graph.operators):
            raise CannotLiftError("the NPU also runs a subgraph under control flow")
        if len({bytes(npu.constants.data or b"") for npu in self._streams}) > 1:
            raise CannotLiftError("its command streams do not share their constants")
        # Another subgraph may run at any CPU operator, so its tensors keep their bytes throughout.
        lasting = [tensor for tensor in main.tensors if tensor.is_variable]
        lasting += [tensor for graph in self._model.subgraphs[1:] for tensor in graph.tensors]
        nodes: list[Node] = [self._barrier([], main.inputs + lasting)]
        streams = iter(enumerate(self._streams))
        for operator in main.operators:
            if is_npu(operator):
                nodes += self._stream(*next(streams))
            else:
                nodes.append(self._barrier(operator.inputs, operator.intermediates + operator.outputs))
        nodes.append(self._barrier(main.outputs + lasting + (main.inputs if keep_input else []), []))
        aliases = {
            position: self._locate(self._offsets[tensor], 1)
            for position, tensor in enumerate(self._model.tensors())
            if tensor in self._offsets
        }
        tensors = [
            Buffer(round_up(end - start, ALIGNMENT), _grid(views, end - start))
            for (start, end), views in zip(self._extents, self._views, strict=True)
        ]
        for alias in aliases.values():
            tensors[alias.tensor] = tensors[alias.tensor]._replace(grid=None)
        return Program(
            payload.accelerator,
            _with_scales_apart(nodes),
            tensors,
            bytes(self._streams[0].constants.data or b""),
            aliases,
        )

    def _barrier(
        self, reads: Iterable[Tensor], writes: Iterable[Tensor], starts_stream: bool = False
    ) -> Barrier:
        uses = []
        for is_write, tensors in ((False, reads), (True, writes)):
            for tensor in filter(self._offsets.__contains__, tensors):
                size = max(tensor.nbytes, 1)
                index, start = self._locate(self._offsets[tensor], size)
                uses.append(Use(index, is_write, start, start + size))
        return Barrier(tuple(uses), starts_stream)

    def _stream(self, number: int, npu: NpuOperator) -> Iterator[Node]:
        yield self._barrier(npu.inputs, [], starts_stream=True)
        tables: dict[int, Span] = {}  # the source of what was last loaded at each SHRAM address
        for command in self._commands[number]:
            if isinstance(command, Kernel):
                table = tables[command.table.address] if command.table else None
                yield self._part(command, table, self._lowering.source_of(number, command.offset * _WORD))
            elif isinstance(command, Dma):
                if (command.source.region, command.destination.region) != (CONSTANTS, INTERNAL):
                    raise CannotLiftError("it copies a tensor by DMA")
                tables[command.destination.address] = Span(CONSTANTS, command.source.address, command.length)
        yield self._barrier(npu.outputs, [])

    def _part(self, kernel: Kernel, table: Span | None, source: int) -> Part:
        if any(span.region != CONSTANTS for span in kernel.weights + kernel.scales):
            raise CannotLiftError("it computes its own weights")
        tensors, views = [], {}
        for name in ("ifm", "ifm2", "ofm"):
            view = getattr(kernel, name)
            if view and view.storage is Storage.MEMORY:
                tensor, views[name] = self._relative(view)
                tensors.append(tensor)
        self._kernel_count += 1
        return Part(replace(kernel, **views), tuple(tensors), table, self._kernel_count - 1, source)

    def _relative(self, view: FeatureMap) -> tuple[int, FeatureMap]:
        if len(view.tiles()) > 1 or view.region not in (CONSTANTS, ARENA):
            raise CannotLiftError("it already splits or stages a tensor")
        if view.region == CONSTANTS:
            return CONSTANT, view
        _, address, length = bounds(view)
        tensor = self._locate(address, length).tensor
        view = replace(view, bases=(view.bases[0] - self._starts[tensor], 0, 0, 0))
        self._views[tensor].add(view)
        return tensor, view

    def _locate(self, address: int, length: int) -> Alias:
        index = bisect_right(self._starts, address) - 1
        if index < 0 or address + length > self._extents[index][1]:
            raise CannotLiftError("an operation of Vela's reaches outside its tensors")
        return Alias(index, address - self._starts[index])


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


def _merged(ranges: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _grid(views: set[FeatureMap], size: int) -> Grid | None:
    layouts = {
        (view.bricked, view.element_size, view.stride_y, view.stride_c, view.stride_x) for view in views
    }
    if len(layouts) != 1:
        return None
    ((bricked, element_size, pitch, brick_pitch, pixel),) = layouts
    if not bricked or pixel != BRICK * element_size or pitch % brick_pitch or size % pitch:
        return None
    width, depth = brick_pitch // pixel, 0
    for view in views:
        brick, column_offset = divmod(view.bases[0] % pitch, brick_pitch)
        if column_offset % pixel or column_offset // pixel + view.shape.width > width:
            return None
        depth = max(depth, brick * BRICK + view.shape.depth)
    grid = Grid(size // pitch, width, depth, element_size)
    return grid if grid.pitch() == pitch else None
