"""Join the weight slices of each stripe, then the stripes of each layer, and put the layers in order."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from msgspec.structs import replace

from workers.npu.accelerators import Shape
from workers.npu.commands import BRICK, FeatureMap, Kernel, Kind, Storage
from workers.npu.emit.ranges import channel_offset, runs_in_address_order
from workers.pipeline.ir.lift_commands import CannotLiftError
from workers.pipeline.ir.parts import views_of
from workers.pipeline.ir.unschedule.fragments import Fragment, Location, can_join, join
from workers.pipeline.ir.unschedule.work import Work

_ROWS, _CHANNELS = 0, 2  # axes of a Shape
_OPEN_LAYERS = 8  # alike but for their tensors, that a stripe is tried on; a cascade seldom has two


def merged(works: list[Work]) -> list[Work]:
    """One stream's Works as whole layers, in an order that they can run in."""
    return _Layers(_with_whole_depth(works)).in_order()


def _with_whole_depth(works: list[Work]) -> list[Work]:
    stripes: list[Work] = []
    for work in works:
        if not (stripes and _add_slice(stripes[-1], work)):
            stripes.append(work)
    return stripes


def _add_slice(stripe: Work, work: Work) -> bool:
    if not (_can_merge(stripe) and _can_merge(work) and work.kernels[0].weights):
        return False
    head, view = stripe.kernels[0], stripe.kernels[-1].ofm
    depth, distance = head.shape.depth, channel_offset(view, head.shape.depth)
    assert stripe.output and work.output
    return (
        (head.window, head.shape.height) == (work.kernels[0].window, work.kernels[0].shape.height)
        and not depth % BRICK
        # With 16 channels, the next row lies where the next brick would.
        and distance < (view.stride_y if view.bricked else view.stride_x)
        and work.kernels[-1].ofm.bases[0] == view.bases[0] + distance
        and _likeness(stripe) == _likeness(work)
        and work.needs.isdisjoint(stripe.writes)
        and _extend(stripe, work, _CHANNELS)
    )


class _Layers:
    def __init__(self, stripes: list[Work]) -> None:
        self._layers: list[Work] = []
        self._writers: dict[Fragment, Work] = {}
        alike: dict[Hashable, list[Work]] = defaultdict(list)
        for stripe in stripes:
            layer = stripe
            if _can_merge(stripe):
                streams = tuple((each.weights, each.scales) for each in stripe.slices)
                others = alike[_likeness(stripe), stripe.kernels[0].shape.depth, streams]
                fragments = list(stripe.writes)
                layer = next(
                    (each for each in others[: -_OPEN_LAYERS - 1 : -1] if self._add(each, stripe)), stripe
                )
                if layer is stripe:
                    others.append(stripe)
            else:
                fragments = stripe.writes
            if layer is stripe:
                self._layers.append(stripe)
            self._writers |= dict.fromkeys(fragments, layer)

    def in_order(self) -> list[Work]:
        """Each as early as its first stripe was, or else as its inputs allow."""
        numbers = {layer: number for number, layer in enumerate(self._layers)}
        sorter = TopologicalSorter({layer: self._writers_of(layer.needs) - {layer} for layer in self._layers})
        try:
            sorter.prepare()
        except CycleError:
            raise CannotLiftError("its layers depend on each other") from None
        order: list[Work] = []
        ready: list[int] = []
        while sorter.is_active():
            for layer in sorter.get_ready():
                heappush(ready, numbers[layer])
            order.append(self._layers[heappop(ready)])
            sorter.done(order[-1])
        return order

    def _add(self, layer: Work, stripe: Work) -> bool:
        """Stripes may run from the top down, or from the bottom up."""
        for upper, lower in ((layer, stripe), (stripe, layer)):
            if _rows_follow(upper, lower) and _inputs_follow(upper, lower, _ROWS) is not None:
                if self._depends(stripe, layer) or not _extend(upper, lower, _ROWS):
                    return False
                for name in Work.__slots__:
                    setattr(layer, name, getattr(upper, name))
                return True
        return False

    def _depends(self, stripe: Work, layer: Work) -> bool:
        """As a step of a recurrent layer does on the one before, whose rows it also continues."""
        seen = self._writers_of(layer.needs) - {layer}
        pending = self._writers_of(stripe.needs) - seen
        while pending and layer not in pending:
            seen.add(earlier := pending.pop())
            pending |= self._writers_of(earlier.needs) - seen
        return bool(pending)

    def _writers_of(self, fragments: set[Fragment]) -> set[Work]:
        return {self._writers[fragment] for fragment in fragments if fragment in self._writers}


def _can_merge(work: Work) -> bool:
    kernels = work.kernels
    is_plain = all(not each.is_rigid and each.shape == kernels[0].shape for each in kernels)
    return bool(kernels) and is_plain and runs_in_address_order(kernels[-1].ofm)


def _likeness(work: Work) -> Hashable:
    """All that the stripes and slices of one layer have in common."""
    return work.tables, *(
        (
            kernel.kind,
            kernel.mode,
            kernel.shape.width,
            kernel.weight_format,
            kernel.ifm.shape.depth if _sums_channels(kernel) else 0,
            replace(kernel.window, pad_top=0, pad_bottom=0),
            replace(kernel.arithmetic, activation=replace(kernel.arithmetic.activation, table=None)),
            *(view and _layout(view) for view in (kernel.ifm, kernel.ifm2, kernel.ofm)),
        )
        for kernel in work.kernels
    )


def _layout(view: FeatureMap) -> Hashable:
    strides = view.stride_y, view.stride_x, view.bricked and view.stride_c, view.bricked, view.shape.width
    values = view.element_size, view.signed, view.zero_point, view.scalar
    return view.storage, values, view.storage is Storage.MEMORY and strides


def _sums_channels(kernel: Kernel) -> bool:
    return kernel.kind is Kind.CONV or kernel.mode == "REDUCE_SUM"


def _next_row(kernel: Kernel) -> int:
    """Where the window of the row after its last starts, in its input once that is upscaled."""
    return kernel.shape.height * kernel.window.stride_y - kernel.window.pad_top


def _rows_follow(upper: Work, lower: Work) -> bool:
    """Whether the paddings agree, and the second's output lies below the first's, or would if unrolled."""
    first, second = upper.kernels[0], lower.kernels[0]
    start, view, below = _next_row(first), upper.kernels[-1].ofm, lower.kernels[-1].ofm
    return (
        second.window.pad_top == max(-start, 0)
        and first.window.pad_bottom
        == max(second.window.pad_bottom - second.shape.height * second.window.stride_y, 0)
        and not (first.window.upscale and max(start, 0) % 2)
        and view.region == below.region
        and not (below.bases[0] - view.bases[0]) % view.stride_y
    )


def _inputs_follow(work: Work, following: Work, axis: int) -> list[bool] | None:
    """Whether each input repeats along the axis. None unless the second reads on where the first stops."""
    repeats = []
    for (kernel, view), other, place, next_place in zip(
        _inputs(work), views_of(following.kernels), work.inputs, following.inputs, strict=False
    ):
        if axis == _ROWS:
            distance = max(_next_row(kernel), 0) // (2 if kernel.window.upscale else 1) * view.stride_y
        else:
            distance = 0 if _sums_channels(kernel) else channel_offset(view, kernel.shape.depth)
        # An input of one row cannot tell whether it is broadcast until there is a second stripe.
        is_whole = kernel.kind is not Kind.ELEMENTWISE or (
            view.shape[axis] == kernel.shape[axis] and other.shape[axis] == following.kernels[0].shape[axis]
        )
        can_repeat = kernel.kind is Kind.ELEMENTWISE and (view is kernel.ifm2 or kernel.shram is None)
        if is_whole and next_place.root() == place.moved(distance).root():
            repeats.append(False)
        elif can_repeat and view.shape[axis] == other.shape[axis] == 1 and next_place.root() == place.root():
            repeats.append(True)
        else:
            return None
        unmerged = _CHANNELS - axis
        if view.shape[unmerged] != other.shape[unmerged]:
            return None
    return repeats


def _inputs(work: Work) -> Iterator[tuple[Kernel, FeatureMap]]:
    return ((kernel, view) for kernel in work.kernels for view in kernel.inputs)


def _extend(work: Work, following: Work, axis: int) -> bool:
    """Make the first Work do the second's too, if that continues it along the axis."""
    assert work.output and following.output
    view, repeats = work.kernels[-1].ofm, _inputs_follow(work, following, axis)
    size = work.kernels[0].shape[axis]
    end: Location = work.output.moved(size * view.stride_y if axis == _ROWS else channel_offset(view, size))
    if repeats is None or not can_join(end, following.output, interleaved=axis == _CHANNELS):
        return False
    join(end, following.output)
    pending = iter(repeats)
    work.kernels = [
        _extended(kernel, other, axis, pending)
        for kernel, other in zip(work.kernels, following.kernels, strict=True)
    ]
    work.members += [
        each._replace(row=each.row + size) if axis == _ROWS else each._replace(channel=each.channel + size)
        for each in following.members
    ]
    work.needs |= following.needs
    work.writes += following.writes
    if axis == _CHANNELS:
        work.slices += following.slices
    return True


def _extended(kernel: Kernel, following: Kernel, axis: int, repeats: Iterator[bool]) -> Kernel:
    shape = _resized(kernel.shape, axis, kernel.shape[axis] + following.shape[axis])
    window = replace(kernel.window, pad_bottom=following.window.pad_bottom)
    read = Shape(*window.input_size(shape.height, shape.width), shape.depth)
    if _sums_channels(kernel):
        read = read._replace(depth=kernel.ifm.shape.depth)

    def grown(view: FeatureMap) -> FeatureMap:
        if view.storage is Storage.SCALAR:
            return view
        repeated = view.storage is Storage.MEMORY and next(repeats)
        broadcast = tuple(repeated if each == axis else flag for each, flag in enumerate(view.broadcast))
        return replace(
            view, shape=_resized(view.shape, axis, 1 if repeated else read[axis]), broadcast=broadcast
        )

    return replace(
        kernel,
        shape=shape,
        window=window,
        ifm=grown(kernel.ifm),
        ifm2=kernel.ifm2 and grown(kernel.ifm2),
        ofm=replace(kernel.ofm, shape=shape),
    )


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return shape._replace(**{Shape._fields[axis]: size})
