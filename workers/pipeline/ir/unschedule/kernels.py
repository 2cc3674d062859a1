"""The kernels of a merged layer, each on its own: with one set of weights, and chained to nothing."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from workers.npu.accelerators import Accelerator, Shape
from workers.npu.commands import BRICK, CONSTANTS, FeatureMap, Kernel, Kind, Span, Storage, WeightFormat
from workers.npu.rounding import round_up
from workers.npu.weights.codec import WeightReader, encode_scale_streams, encode_weight_streams
from workers.npu.weights.order import WeightLayout, Weights
from workers.npu.weights.scales import Scales
from workers.npu.workload import SPLIT_DEPTH
from workers.pipeline.ir.constants import Constants
from workers.pipeline.ir.lift_commands import CannotLiftError
from workers.pipeline.ir.unschedule.fragments import Fragment, Location
from workers.pipeline.ir.unschedule.work import Slice, Work

_DENSE_TAPS = 5  # that U85 takes at a time


class SliceJoiner:
    """Encodes the weights and scales of several slices as one, and adds them to the constants."""

    def __init__(self, original: bytes, constants: Constants, accelerator: Accelerator) -> None:
        self._constants, self._accelerator = constants, accelerator
        self._regions = {CONSTANTS: np.frombuffer(original, np.uint8)}
        self._reader = WeightReader(accelerator)

    def whole(self, kernel: Kernel, slices: list[Slice]) -> Kernel:
        may_be_sparse = self._accelerator.family == "u85" and _would_gain_if_sparse(kernel)
        if len(slices) == 1 and not may_be_sparse:
            carried = (tuple(map(self._constants.carry_over, spans)) for spans in slices[0][1:])
            return replace(kernel, weights=next(carried), scales=next(carried))
        parts = [replace(each.kernel, weights=each.weights, scales=each.scales) for each in slices]
        weights = np.concatenate([self._reader.weights(each, self._regions) for each in parts])
        scales = (self._reader.scales(each, self._regions) for each in parts)
        joined = Scales(*map(np.concatenate, zip(*scales, strict=True)))
        deepest = max(parts, key=lambda each: each.shape.depth)
        block = deepest.block
        if len(parts) > 1 and block.depth % SPLIT_DEPTH:  # which only a block of all the channels may
            block = Shape(*deepest.micro_block[:2], max(SPLIT_DEPTH, deepest.micro_block.depth))
        is_fast = kernel.weight_format.fast and int(weights.max()) - int(weights.min()) < 256
        is_sparse = kernel.weight_format.sparse or (may_be_sparse and _is_two_in_four(weights))
        weight_format = replace(kernel.weight_format, fast=is_fast, sparse=is_sparse)
        kernel = replace(kernel, block=block, micro_block=deepest.micro_block, weight_format=weight_format)
        return replace(
            kernel,
            weights=self._stored(encode_weight_streams(weights, WeightLayout.of(kernel, self._accelerator))),
            scales=self._stored(encode_scale_streams(joined, kernel, self._accelerator)),
        )

    def _stored(self, streams: list[bytes]) -> tuple[Span, ...]:
        return tuple(Span(CONSTANTS, self._constants.add(stream), len(stream)) for stream in streams)


def _would_gain_if_sparse(kernel: Kernel) -> bool:
    """Vela's Size builds leave a shallow first layer dense, though its empty channels make it 2:4 sparse.

    Sparse, such a kernel keeps its blocks and takes twice as many taps at a time.
    """
    height, width = kernel.window.taps
    is_shallow = kernel.ifm.shape.depth <= BRICK and kernel.ifm.element_size <= 2
    return (
        kernel.weight_format == WeightFormat(part_kernel=True)
        and bool(kernel.weights)
        and kernel.kind is Kind.CONV
        and is_shallow
        and height * width > _DENSE_TAPS
    )


def _is_two_in_four(weights: Weights) -> bool:
    padded = np.pad(weights, [(0, 0)] * 3 + [(0, -weights.shape[3] % 4)])
    return bool(np.count_nonzero(padded.reshape(-1, 4), axis=1).max() <= 2 and np.abs(weights).max() <= 127)


def unchained(work: Work) -> Iterator[Work]:
    """A Work for each kernel of a chain, with a new tensor for what one passes to the next."""
    if len(work.kernels) < 2:
        yield work
        return
    pending = iter(work.inputs)
    passed: dict[int, tuple[Location, FeatureMap]] = {}  # by the number of the chaining buffer
    for link, kernel in enumerate(work.kernels):
        places, views = [], {}
        for name in ("ifm", "ifm2"):
            view = getattr(kernel, name)
            if view and view.storage is Storage.MEMORY:
                places.append(next(pending))
            elif view and view.storage is Storage.CHAINED:
                if view.region not in passed:
                    raise CannotLiftError("a kernel reads a chaining buffer that its chain has not filled")
                place, written = passed[view.region]
                places.append(place)
                views[name] = _laid_like(view, written)
        output = work.output
        if kernel.ofm.storage is Storage.CHAINED:
            views["ofm"] = stored = _laid_like(kernel.ofm, kernel.ofm)
            output = Location(Fragment(0, 0, stored.shape.height * stored.stride_y), 0)
            passed[kernel.ofm.region] = output, stored
        kernel = replace(kernel, **views)
        members = [each for each in work.members if each.link == link]
        slices = [Slice(kernel, (), ())] if link else work.slices
        yield Work([kernel], places, output, set(), (work.tables[link],), slices, members)


def _laid_like(view: FeatureMap, tensor: FeatureMap) -> FeatureMap:
    """The view in memory, over an NHCWB16 tensor of that one's shape."""
    _, width, depth = tensor.shape
    pixel = BRICK * view.element_size
    pitch = width * round_up(depth, BRICK) * view.element_size
    return replace(
        view, storage=Storage.MEMORY, bricked=True, stride_y=pitch, stride_x=pixel, stride_c=width * pixel
    )
