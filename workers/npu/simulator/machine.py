"""Runs commands, and keeps what the NPU holds between them."""

from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np

from workers.npu.accelerators import TABLE_MEMORY_SIZE, Accelerator
from workers.npu.commands import (
    INTERNAL,
    AccumulatorSource,
    Command,
    Dma,
    FeatureMap,
    Kernel,
    Kind,
    Rounding,
    Storage,
)
from workers.npu.errors import NotModelledError, NpuError, StreamError
from workers.npu.memory import (
    Array,
    Regions,
    check_bounds,
    copy,
    read_feature_map,
    read_span,
    write_feature_map,
)
from workers.npu.simulator.activation import activate, rectifies
from workers.npu.simulator.convolution import Filter, convolve, filter_from_ifm2
from workers.npu.simulator.elementwise import UNBOUNDED, elementwise
from workers.npu.simulator.pooling import pool
from workers.npu.simulator.rescale import Rescaler, rescaler
from workers.npu.simulator.resize import resize
from workers.npu.simulator.windows import centred, input_peak
from workers.npu.weights.cache import SizedCache
from workers.npu.weights.codec import WeightReader
from workers.npu.weights.order import WeightLayout
from workers.npu.weights.scales import decode_scales

# Sees each kernel's index and its OFM by row, column and channel, just before that is stored.
# What it returns, if anything, is stored instead.
Observer = Callable[[int, Array], Array | None]

MAX_ELEMENTS = 1 << 27  # in a kernel's input or output
MAX_TAPS = 1 << 34  # over all of a kernel's outputs
_BAND_ELEMENTS = 1 << 15  # scaled at a time: more leave the cache, and fewer cost more calls

_COMBINE: dict[str, np.ufunc] = {"MAX": np.maximum, "MIN": np.minimum}
_filters: SizedCache[Filter] = SizedCache(256 << 20)


def simulate(
    commands: Iterable[Command], accelerator: Accelerator, regions: Regions, observer: Observer | None = None
) -> None:
    """Runs one invocation in place. All state that outlives it is in `regions`.

    Raises `StreamError` if the stream is wrong, and `NotModelledError` if we cannot say what it computes.
    """
    reader = WeightReader(accelerator)
    machine = _Machine(accelerator, regions, reader)
    index = 0
    for command in commands:
        if isinstance(command, Dma):
            copy(machine.regions, command)
        elif isinstance(command, Kernel):
            try:
                machine.run(command, index, observer)
            except NpuError as error:
                error.kernel = index
                raise
            index += 1


class _Machine:
    def __init__(self, accelerator: Accelerator, regions: Regions, reader: WeightReader) -> None:
        internal = np.zeros(accelerator.table_address + TABLE_MEMORY_SIZE, np.uint8)
        self.regions = {**regions, INTERNAL: internal}
        self._accelerator, self._reader = accelerator, reader
        self._chained: dict[int, Array] = {}
        self._accumulators: Array | None = None

    def run(self, kernel: Kernel, index: int, observer: Observer | None) -> None:
        self._check_size(kernel)
        values = self._compute(kernel)
        if values is None:
            return
        arithmetic, ofm = kernel.arithmetic, kernel.ofm
        if arithmetic.reverse is not None:
            values = np.flip(values, arithmetic.reverse)
        values = values.transpose(arithmetic.transpose)
        if observer and (replacement := observer(index, values)) is not None:
            values = replacement
        if ofm.storage is Storage.CHAINED:
            self._chained[ofm.region] = values
        else:
            write_feature_map(self.regions, ofm, values)

    def _check_size(self, kernel: Kernel) -> None:
        """Refuses a huge kernel: a corrupt size must exhaust neither memory nor patience."""
        (height, width, depth), window = kernel.shape, kernel.window
        rows, columns = window.reach(height, width)
        elements = rows * columns * max(depth, kernel.ifm.shape.depth)
        if elements > MAX_ELEMENTS or height * width * depth * window.height * window.width > MAX_TAPS:
            for feature_map in (*kernel.inputs, kernel.ofm):
                if feature_map.storage is Storage.MEMORY:
                    check_bounds(self.regions, feature_map)
            raise NotModelledError(f"a kernel as large as {height}x{width}x{depth}")

    def _compute(self, kernel: Kernel) -> Array | None:
        """The kernel's output, or None if it stays in the accumulators."""
        ifm, ifm2 = self._read(kernel.ifm), self._read(kernel.ifm2) if kernel.ifm2 else None
        if kernel.kind is Kind.ELEMENTWISE:
            values = elementwise(kernel, ifm, ifm2, self._accelerator.family == "u85")
            return activate(values, kernel.arithmetic.activation, kernel.ofm, self.regions)
        sums, peak = self._accumulate(kernel, ifm, ifm2)
        if kernel.arithmetic.accumulator_source is not AccumulatorSource.RESET:
            sums, peak = self._with_preload(kernel, sums.astype(np.int64), ifm2), UNBOUNDED
        if kernel.ofm.storage is Storage.NONE:
            self._accumulators = sums.astype(np.int64)
            return None
        return self._output(kernel, sums, peak)

    def _output(self, kernel: Kernel, sums: Array, peak: int) -> Array:
        """The sums, scaled and activated. They go in bands, which stay in the cache from pass to pass."""
        rescale, activation = self._rescaler(kernel), kernel.arithmetic.activation
        step = max(_BAND_ELEMENTS * len(sums) // sums.size, 1)
        bands = []
        for top in range(0, len(sums), step):
            values = rescale(sums[top : top + step].astype(np.int64, copy=False), peak)
            bands.append(activate(values, activation, kernel.ofm, self.regions))
        return bands[0] if len(bands) == 1 else np.concatenate(bands)

    def _read(self, feature_map: FeatureMap) -> Array:
        if feature_map.storage is Storage.MEMORY:
            return read_feature_map(self.regions, feature_map)
        if feature_map.storage is not Storage.CHAINED:
            return np.full((1, 1, 1), feature_map.scalar)
        values = self._chained.get(feature_map.region)
        if values is None or values.shape != feature_map.shape:
            raise StreamError(
                f"chain buffer {feature_map.region} does not hold the input that a kernel reads"
            )
        return values

    def _accumulate(self, kernel: Kernel, ifm: Array, ifm2: Array | None) -> tuple[Array, int]:
        """The kernel's own sums, as whole numbers of any type, and a bound on their size."""
        if kernel.mode == "NONE":
            return np.zeros(kernel.shape, np.int64), 0
        if kernel.ifm.storage is Storage.NONE:
            raise StreamError("a kernel has no input")
        if kernel.kind is Kind.RESIZE:
            return resize(kernel, ifm), UNBOUNDED
        if kernel.kind is Kind.POOL:
            terms = (
                kernel.window.height * kernel.window.width * (kernel.ifm.shape.depth // kernel.shape.depth)
            )
            peak = UNBOUNDED if kernel.mode.startswith("ARGMAX") else input_peak(kernel.ifm) * terms
            return pool(kernel, ifm, self._accelerator), peak
        weights = self._filter(kernel) if kernel.weights or ifm2 is None else filter_from_ifm2(kernel, ifm2)
        return convolve(kernel, ifm, weights), weights.peak

    def _with_preload(self, kernel: Kernel, values: Array, ifm2: Array | None) -> Array:
        if kernel.arithmetic.accumulator_source is AccumulatorSource.KEEP:
            earlier, self._accumulators = self._accumulators, None
        else:
            assert kernel.ifm2 and ifm2 is not None
            earlier = centred(ifm2, kernel.ifm2)
        if earlier is None or earlier.shape != values.shape or kernel.mode == "AVERAGE":
            raise NotModelledError(
                "accumulators carried over from a kernel with an output, or of another shape"
            )
        combined: Array = _COMBINE.get(kernel.mode, np.add)(earlier, values)
        return combined

    def _filter(self, kernel: Kernel) -> Filter:
        streams = tuple(read_span(self.regions, span) for span in kernel.weights)
        layout, peak = WeightLayout.of(kernel, self._accelerator), input_peak(kernel.ifm)
        weights = _filters.get((streams, layout, peak))
        if weights is None:
            weights = Filter(self._reader.decode(streams, layout), peak)
            _filters.put((streams, layout, peak), weights, weights.matrix.nbytes + sum(map(len, streams)))
        return weights

    def _rescaler(self, kernel: Kernel) -> Rescaler:
        arithmetic = kernel.arithmetic
        if not kernel.scales:
            return rescaler(arithmetic.ofm_scale)
        streams = tuple(read_span(self.regions, span) for span in kernel.scales)
        return _channel_rescaler(
            streams,
            kernel.shape.depth,
            self._accelerator,
            arithmetic.accumulator_bits,
            arithmetic.ofm_scale.rounding,
            arithmetic.ofm_scale.double_round,
            rectifies(arithmetic.activation, kernel.ofm),
        )


@lru_cache(maxsize=2048)
def _channel_rescaler(
    streams: tuple[bytes, ...],
    depth: int,
    accelerator: Accelerator,
    bits: int,
    rounding: Rounding,
    double_round: int,
    rectified: bool,
) -> Rescaler:
    scales = decode_scales(streams, depth, accelerator, bits)
    return Rescaler(scales.multiplier, scales.shift, rounding, double_round, scales.bias, rectified)
