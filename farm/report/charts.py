"""The geometry of the report's charts. The templates draw it as inline SVG."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import get_args

from msgspec import Struct

from farm.records import Detail, Entry
from farm.spec.build import Bound, FrontPoint, Layer
from farm.targets.sizes import KIB

WIDTH, HEIGHT = 540, 240
LEFT, RIGHT, TOP, BOTTOM = 68, WIDTH - 20, 14, HEIGHT - 40
SPARK_WIDTH, SPARK_HEIGHT, _SPARK_MARGIN = 160, 30, 4
_LAYER_LABELS = 8
_MOST_BARS = 64  # more would be under 7 pixels wide, so neighbouring layers then share a bar


class Axis:
    """A linear scale whose ends are round numbers of `unit`. Calling it gives a value's pixel."""

    def __init__(
        self, label: str, low: float, high: float, pixels: tuple[int, int], unit: int = 1, exact: bool = False
    ) -> None:
        self.label, self._pixels, self._unit = label, pixels, unit
        low, high = low / unit, max(high / unit, low / unit + 1)
        rough = (high - low) / 5
        magnitude = 10 ** math.floor(math.log10(rough))
        step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= rough)
        step = max(step, 1) if unit == 1 else step
        first, last = math.floor(low / step), math.ceil(high / step)
        self._low: float = low if exact else first * step
        self._high: float = high if exact else last * step
        values = [n * step for n in range(first, last + 1) if self._low <= n * step <= self._high]
        self.ticks = [
            (self(value * unit), short_count(value) if unit == 1 else f"{value:g}") for value in values
        ]

    def __call__(self, value: float) -> float:
        start, end = self._pixels
        return round(start + (end - start) * (value / self._unit - self._low) / (self._high - self._low), 1)


class Span(Struct, frozen=True):
    """A stretch of the estimated running time."""

    start: int
    end: int
    layer: Layer


class FrontChart(Struct, frozen=True):
    x: Axis
    y: Axis
    field: str  # of FrontPoint and Entry, on the x axis
    ours: list[FrontPoint]
    velas: list[FrontPoint]


class Bar(Struct, frozen=True):
    """Neighbouring layers, or one."""

    layers: Sequence[Layer]

    @property
    def cycles(self) -> int:
        return sum(layer.cycles for layer in self.layers)

    @property
    def stack(self) -> list[tuple[Bound, int]]:
        """The height that each bound's cycles reach, tallest first, so that each is drawn over the last."""
        cycles: Counter[Bound] = Counter()
        for layer in sorted(self.layers, key=lambda layer: get_args(Bound).index(layer.bound)):
            cycles[layer.bound] += layer.cycles
        return list(zip(cycles, accumulate(cycles.values()), strict=True))[::-1]

    @property
    def tip(self) -> str:
        first, last, slowest = self.layers[0], self.layers[-1], max(self.layers, key=lambda each: each.cycles)
        text = f"#{slowest.index} {slowest.operator} {slowest.name}: {slowest.cycles:,} cycles"
        return (
            text
            if first is last
            else f"#{first.index} to #{last.index}: {self.cycles:,} cycles. Slowest: {text}"
        )


class LayerChart(Struct, frozen=True):
    x: Axis
    y: Axis
    bars: list[Bar]


class SramChart(Struct, frozen=True):
    x: Axis
    y: Axis
    spans: list[Span]
    cascades: list[Span]  # each with its first layer


def short_count(count: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:.4g}{suffix}"
    return f"{count:g}"


def front_chart(detail: Detail) -> FrontChart:
    """The chart of a tune's front: time against SRAM, or with a dedicated cache, against the arena."""
    field, label = ("arena_bytes", "arena") if detail.target.has_dedicated_cache else ("sram_bytes", "SRAM")
    points = sorted(detail.front, key=lambda point: (getattr(point, field), -point.cycles))
    cycles = [detail.entry.cycles or 0, *(point.cycles for point in points)]
    sizes = [getattr(point, field) for point in (detail.entry, *points)]
    return FrontChart(
        Axis(f"{label} (KiB)", 0, 1.04 * max(sizes), (LEFT, RIGHT), KIB),
        Axis("estimated cycles", 0.96 * min(cycles), 1.02 * max(cycles), (BOTTOM, TOP)),
        field,
        ours=[point for point in points if point.scheduled_by == "farm"],
        velas=[point for point in points if point.scheduled_by == "vela"],
    )


def layer_chart(layers: Sequence[Layer]) -> LayerChart:
    size = math.ceil(len(layers) / _MOST_BARS)
    bars = [Bar(layers[start : start + size]) for start in range(0, len(layers), size)]
    label = "operator of the source model" + (f", {size} to a bar" if size > 1 else "")
    x = Axis(label, 0, len(bars), (LEFT, RIGHT), exact=True)
    labelled = range(0, len(bars), math.ceil(len(bars) / _LAYER_LABELS))
    x.ticks = [(x(position + 0.5), f"#{bars[position].layers[0].index}") for position in labelled]
    return LayerChart(x, Axis("estimated cycles", 0, max(bar.cycles for bar in bars), (BOTTOM, TOP)), bars)


def sram_chart(layers: Sequence[Layer], headline: int = 0) -> SramChart:
    ends = list(accumulate(layer.cycles for layer in layers))
    spans = [Span(end - layer.cycles, end, layer) for end, layer in zip(ends, layers, strict=True)]
    groups = (
        list(group) for key, group in groupby(spans, lambda span: span.layer.cascade) if key is not None
    )
    return SramChart(
        Axis("estimated cycles from the start", 0, ends[-1], (LEFT, RIGHT), exact=True),
        Axis(
            "SRAM in use (KiB)",
            0,
            1.15 * max(headline, *(layer.sram_bytes for layer in layers)),
            (BOTTOM, TOP),
            KIB,
        ),
        spans,
        [Span(group[0].start, group[-1].end, group[0].layer) for group in groups],
    )


def sparkline(history: Sequence[Entry | None], field: str) -> list[tuple[float, float, int]]:
    """A point and its value for each run that has one. Cycles from an earlier estimator are left out."""
    built = [(turn, entry) for turn, entry in enumerate(history) if entry and entry.status == "ok"]
    values = {
        turn: getattr(entry, field)
        for turn, entry in built
        if field != "cycles" or entry.cycles_by == built[-1][1].cycles_by
    }
    if not values:
        return []
    low, high = min(values.values()), max(values.values())
    x = Axis("", 0, len(history) - 1, (_SPARK_MARGIN, SPARK_WIDTH - _SPARK_MARGIN), exact=True)
    y = Axis("", 0.98 * low, 1.02 * high, (SPARK_HEIGHT - _SPARK_MARGIN, _SPARK_MARGIN), exact=True)
    return [(x(turn), y(value), value) for turn, value in values.items()]
