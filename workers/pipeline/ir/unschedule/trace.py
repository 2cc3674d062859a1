"""Follow every byte through a file, to learn which writes and reads are of the same tensor.

Rolling buffers unroll, and what a DMA only brought nearer (weights, tables, staged inputs) is read at its
source again.
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from workers.npu.accelerators import Shape
from workers.npu.commands import (
    ARENA,
    CACHE,
    CONSTANTS,
    INTERNAL,
    Dma,
    DmaSide,
    FeatureMap,
    Kernel,
    Span,
    Storage,
    Window,
)
from workers.npu.copies import copy_kernel, is_copy
from workers.npu.emit.ranges import bounds, ranges_of
from workers.pipeline.graph.model import Operator, Subgraph, Tensor
from workers.pipeline.image import Image
from workers.pipeline.ir.buffers import ALIGNMENT, address_of, untiled
from workers.pipeline.ir.lift_commands import CannotLiftError
from workers.pipeline.ir.unschedule.fragments import CONSTANT_FRAGMENT, Fragment, Location, join
from workers.pipeline.ir.unschedule.work import Member, Slice, Work
from workers.pipeline.ir.unschedule.writers import Writers

_INTERNAL_BYTES = 1 << 17  # more than any accelerator has


@dataclass
class Trace:
    constants: bytearray = field(default_factory=bytearray)  # of all streams, end to end
    works: dict[Operator, list[Work]] = field(default_factory=dict)
    places: dict[Tensor, Location] = field(default_factory=dict)


def trace(image: Image) -> Trace:
    if image.separate_io:
        raise CannotLiftError("its inputs and outputs have regions of their own")
    return _Tracer(image).run()


class _Tracer:
    def __init__(self, image: Image) -> None:
        self._image, self._trace = image, Trace()
        streams = image.streams.values()
        self._accelerator = next(iter(streams)).payload.accelerator
        arena = max((at + tensor.nbytes for tensor, at in image.offsets.items()), default=0)
        cache = max((stream.cache.nbytes for stream in streams if stream.cache), default=0)
        self._writers = Writers({ARENA: arena, CACHE: cache, INTERNAL: _INTERNAL_BYTES})
        self._constant_starts: dict[bytes, int] = {}
        self._origins: dict[int, int] = {}  # by region, where the running stream's address 0 lies
        self._works: list[Work] = []  # of all streams
        self._kernel_count = 0
        self._sources: dict[Fragment, Work] = {}  # the plain copies, which a reader can do without
        self._needless: set[Fragment] = set()  # the copies that no reader has needed so far
        self._state: set[Fragment] = set()
        self._handed_on: list[tuple[Tensor, list[Location], int]] = []

    def run(self) -> Trace:
        for graph in self._image.model.subgraphs:
            self._graph(graph)
        for tensor, places, time in self._handed_on:
            # The rest of its bytes are yet to be written, and hold what earlier tensors have left.
            self._expose(tensor, [place for place in places if place.fragment.last_read >= time])
        for works in self._trace.works.values():
            works[:] = [
                work for work in works if not (work.output and work.output.fragment in self._needless)
            ]
        return self._trace

    def _graph(self, graph: Subgraph) -> None:
        image = self._image
        variables = self._planned([tensor for tensor in image.model.tensors() if tensor.is_variable])
        self._writers.clear()
        for tensor in variables:  # some are listed twice
            self._host_write(tensor, self._host_places(tensor, may_be_unwritten=True))
            self._state.add(self._trace.places[tensor].root().fragment)
        for tensor in self._planned(graph.inputs):
            self._host_write(tensor, [])
        for operator in graph.operators:
            if operator in image.streams:
                self._stream(operator)
                continue
            for tensor in self._planned(operator.inputs):
                self._expose(tensor, self._host_places(tensor))
            for tensor in self._planned(operator.intermediates + operator.outputs):
                self._host_write(tensor, [])
        for tensor in self._planned(graph.outputs) + variables:
            self._expose(tensor, self._host_places(tensor))

    def _planned(self, tensors: list[Tensor]) -> list[Tensor]:
        return [tensor for tensor in tensors if tensor in self._image.offsets and tensor.nbytes]

    def _host_places(self, tensor: Tensor, may_be_unwritten: bool = False) -> list[Location]:
        address = self._image.offsets[tensor]
        cells = self._writers.of_span(Span(ARENA, address, tensor.nbytes))
        return self._writers.read(cells, address, may_be_unwritten)

    def _host_write(self, tensor: Tensor, same: list[Location]) -> None:
        address = self._image.offsets[tensor]
        fragment = Fragment(address, 0, tensor.nbytes)
        self._writers.write(self._writers.of_span(Span(ARENA, address, tensor.nbytes)), fragment, address)
        self._expose(tensor, [Location(fragment, 0), *same])

    def _expose(self, tensor: Tensor, places: list[Location]) -> None:
        if places:
            place = self._trace.places.setdefault(tensor, places[0])
            self._joined([place, *places], set()).root().fragment.exposed = True

    def _stream(self, operator: Operator) -> None:
        image, constants = self._image, self._trace.constants
        stream, first = image.streams[operator], len(self._works)
        data = bytes(stream.constants)
        if data not in self._constant_starts:
            self._constant_starts[data] = len(constants)
            constants += data + bytes(-len(data) % ALIGNMENT)
        if stream.scratch not in image.offsets:
            raise CannotLiftError("it has no plan of its arena")
        self._origins = {CONSTANTS: self._constant_starts[data], ARENA: image.offsets[stream.scratch]}
        chain: list[Kernel] = []
        for command in stream.commands:
            if isinstance(command, Dma):
                self._dma(command)
            elif isinstance(command, Kernel):
                chain.append(command)
                if command.ofm.storage is not Storage.CHAINED:
                    self._chain(chain)
                    chain = []
        if chain:
            raise CannotLiftError("a stream ends inside a chain")
        self._trace.works[operator] = self._works[first:]
        for tensor in self._planned(operator.outputs):
            if tensor in image.completed[operator]:
                self._expose(tensor, self._host_places(tensor))
            else:
                self._handed_on.append((tensor, self._host_places(tensor, True), len(self._works)))

    def _dma(self, dma: Dma) -> None:
        source, destination = (
            replace(side, address=side.address + self._origins.get(side.region, 0))
            for side in (dma.source, dma.destination)
        )
        needs: set[Fragment] = set()
        inputs = [self._dma_source(dma, source, needs)]
        reads, (written,) = ranges_of(dma, self._accelerator)
        if dma.index:
            inputs.append(self._span(reads[1], needs))
        start = written.address - dma.destination.address
        fragment = Fragment(destination.address, start, start + written.length)
        cells = self._writers.of_dma(dma, destination)
        if destination.indexed:  # it leaves the runs that no index names as they were
            self._joined(
                [Location(fragment, 0), *self._writers.read(cells, destination.address, True)], needs
            )
        self._writers.write(cells, fragment, destination.address)
        self._works.append(Work([], inputs, Location(fragment, 0), needs, dma=dma, writes=[fragment]))
        if dma.counts == (1, 1) and not dma.index:
            self._offer_bypass(self._works[-1])

    def _offer_bypass(self, copy: Work) -> None:
        """Not for a copy of state, which may change before the copy is read."""
        source = copy.inputs[0].root().fragment
        if not any(source is Location(each, 0).root().fragment for each in self._state):
            self._sources[copy.writes[0]] = copy
            self._needless.add(copy.writes[0])

    def _dma_source(self, dma: Dma, side: DmaSide, needs: set[Fragment]) -> Location:
        if side.region == CONSTANTS:
            return Location(CONSTANT_FRAGMENT, side.address)
        if self._accelerator.family == "u55":  # whose lengths are rounded up, past the tensor's end
            dma = replace(dma, length=max(dma.length - ALIGNMENT + 1, 1))
        return self._resolved(self._writers.read(self._writers.of_dma(dma, side), side.address), needs)

    def _chain(self, kernels: list[Kernel]) -> None:
        needs: set[Fragment] = set()
        inputs, relaid = [], []
        for kernel in kernels:
            found = [self._input(self._absolute(view), needs) for view in kernel.inputs]
            inputs += [place for place, _ in found]
            relaid.append(kernel.with_inputs(view for _, view in found))
        head = kernels[0]
        weights, scales = (tuple(map(self._constant, spans)) for spans in (head.weights, head.scales))
        tables = tuple(kernel.table and self._constant(kernel.table) for kernel in kernels)
        members = [Member(self._kernel_count + link, link) for link in range(len(kernels))]
        self._kernel_count += len(kernels)
        work = Work(relaid, inputs, None, needs, tables, [Slice(head, weights, scales)], members)
        if kernels[-1].ofm.storage is Storage.MEMORY:
            view = self._absolute(kernels[-1].ofm)
            fragment = _fragment_under(view)
            for cells, origin in self._writers.of_tiles(view, whole_bricks=True):
                self._writers.write(cells, fragment, origin)
            work.output, work.writes = Location(fragment, 0), [fragment]
            if len(kernels) == 1 and _only_stages(head):
                self._offer_bypass(work)
        self._works.append(work)

    def _absolute(self, view: FeatureMap) -> FeatureMap:
        origin = self._origins.get(view.region, 0)
        return replace(view, bases=tuple(base + origin for base in view.bases)) if origin else view

    def _input(self, view: FeatureMap, needs: set[Fragment]) -> tuple[Location, FeatureMap]:
        tiles = view.tiles()
        if any(tile.left for tile in tiles) or (view.region == CONSTANTS and len(tiles) > 1):
            return self._gathered(view, needs)
        if view.region == CONSTANTS:
            return Location(CONSTANT_FRAGMENT, view.bases[0]), view
        places = [place for each in self._writers.of_tiles(view) for place in self._writers.read(*each)]
        return self._resolved(places, needs), view

    def _gathered(self, view: FeatureMap, needs: set[Fragment]) -> tuple[Location, FeatureMap]:
        """Tiles side by side repeat a tensor's edges. They are copied to a tensor that has those edges."""
        _, width, depth = view.shape
        pixel = depth * view.element_size
        dense = replace(
            view, bricked=False, stride_y=width * pixel, stride_x=pixel, stride_c=view.element_size
        )
        dense = untiled(dense, view.shape, 0)
        places = []
        for tile in view.tiles():
            shape, reads = Shape(tile.height, tile.width, depth), set[Fragment]()
            place, source = self._input(untiled(view, shape, tile.address), reads)
            target = untiled(dense, shape, address_of(dense, tile.top, tile.left, 0))
            kernel, fragment = copy_kernel(source, target, self._accelerator), _fragment_under(target)
            slices = [Slice(kernel, (), ())]
            self._works.append(
                Work([kernel], [place], Location(fragment, 0), reads, (None,), slices, writes=[fragment])
            )
            places.append(Location(fragment, -target.bases[0]))
        return self._joined(places, needs), dense

    def _span(self, span: Span, needs: set[Fragment]) -> Location:
        address = span.address + self._origins.get(span.region, 0)
        if span.region == CONSTANTS:
            return Location(CONSTANT_FRAGMENT, address)
        cells = self._writers.of_span(span._replace(address=address))
        return self._resolved(self._writers.read(cells, address), needs)

    def _constant(self, span: Span) -> Span:
        fragment, address = self._span(span, set())
        if fragment is not CONSTANT_FRAGMENT:
            raise CannotLiftError("it computes its own weights or lookup table")
        return Span(CONSTANTS, address, span.length)

    def _resolved(self, places: list[Location], needs: set[Fragment]) -> Location:
        """Where an operand lies: at the source of the copies that it reads, if they have just one."""
        if all(fragment in self._sources for fragment, _ in places):
            sources = {self._sources[fragment].inputs[0].moved(offset).root() for fragment, offset in places}
            if len(sources) == 1:
                for fragment, _ in places:
                    needs |= self._sources[fragment].needs
                    fragment.last_read = len(self._works)
                return sources.pop()
        return self._joined(places, needs)

    def _joined(self, places: list[Location], needs: set[Fragment]) -> Location:
        for place in places:
            join(places[0], place)
            needs.add(place.fragment)
            place.fragment.last_read = max(place.fragment.last_read, len(self._works))
            self._needless.discard(place.fragment)
        return places[0]


def _only_stages(kernel: Kernel) -> bool:
    """Whether it brings a tensor into the cache as it is."""
    source, target = kernel.ifm, kernel.ofm
    layouts = {
        (each.stride_y, each.stride_x, each.bricked and each.stride_c, each.signed)
        for each in (source, target)
    }
    is_plain = (
        is_copy(kernel) and kernel.window == Window() and not kernel.is_rigid and source.element_size <= 2
    )
    return (
        is_plain
        and source.storage is Storage.MEMORY
        and source.region != CACHE == target.region
        and len(layouts) == 1
    )


def _fragment_under(view: FeatureMap) -> Fragment:
    span = bounds(untiled(view, view.shape, 0))
    return Fragment(view.bases[0], span.address, span.end)
