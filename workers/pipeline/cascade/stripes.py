"""The stripes of a group of Parts, and the order in which they run."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.npu.commands import BRICK
from workers.pipeline.ir.box import Box, Integers, Range
from workers.pipeline.ir.buffers import Buffer
from workers.pipeline.ir.parts import Part
from workers.pipeline.ir.program import Program

_NEVER = 1 << 40


class StripeConfig(NamedTuple):
    rows: int  # in a stripe of the group's last Part
    tapers: bool  # whether Parts with more rows than the last take fewer at a time


class Accesses(NamedTuple):
    """The bytes of a tensor that are touched at each of some steps, in order of time."""

    steps: Integers
    starts: Integers
    ends: Integers


class Stripes(NamedTuple):
    """The stripes of one Part, in the order in which they run."""

    places: slice  # in `Interleaving.steps`
    boxes: Box  # of its output, with an entry in `rows` for each stripe

    @property
    def typical_height(self) -> int:
        """The height of the stripes that hold the most rows."""
        heights = self.boxes.rows.size
        return int(np.bincount(heights, heights).argmax())


class _Touch(NamedTuple):
    """The boxes of one tensor that the stripes of one Part read, or write."""

    places: slice
    writes: bool
    boxes: Box  # with the rows mirrored when running bottom-up, so that they always rise


class Interleaving:
    """Grows from the last Part backwards. Each stripe runs just before the first one that needs it."""

    def __init__(self, program: Program, config: StripeConfig, bottom_up: bool = False) -> None:
        self._program, self._config, self._bottom_up = program, config, bottom_up
        self._touches: dict[int, list[_Touch]] = {}
        self._last_rows, self._instalments = 0.0, 0
        self.steps: Integers = np.empty(0, np.int64)  # of every stripe, in the order that they were added
        self.stripes: list[Stripes] = []  # from the last Part to the first

    def prepend(self, part: Part) -> Stripes:
        """Cut a Part into stripes, and slot them in among those of the Parts that follow it."""
        touched = self._program.touched_by_quanta(part)
        if self._bottom_up:
            touched = [box.with_rows(-box.rows.stop[::-1], -box.rows.start[::-1]) for box in touched]
        count = len(touched[0].rows.start)
        if not self.stripes:
            self._last_rows, self._instalments = part.rows / part.grain, part.gathers
        keeps_order = len(self.stripes) <= self._instalments
        due = np.zeros(count, np.int64) if keeps_order else self._due(part, touched)

        # Quanta that are due at the same step make up stripes, each as tall as it may be.
        quanta, tallest = np.arange(count), self._tallest(part)
        firsts = ((quanta - due.searchsorted(due)) % tallest == 0).nonzero()[0] if tallest > 1 else quanta
        stops = np.concatenate((firsts[1:], (count,)))
        due, lasts = due[firsts], stops - 1
        places = slice(len(self.steps), len(self.steps) + len(due))
        self.steps = np.concatenate(
            (self.steps + due.searchsorted(self.steps, "right"), due + quanta[: len(due)])
        )
        for use, box in zip(part.uses, touched, strict=True):
            boxes = box.with_rows(box.rows.start[firsts], box.rows.stop[lasts])
            self._touches.setdefault(use.tensor, []).append(_Touch(places, use.writes, boxes))
        if self._bottom_up:
            firsts, stops = count - stops, count - firsts
        rows = firsts * part.quantum, np.minimum(stops * part.quantum, part.rows)
        self.stripes.append(Stripes(places, part.box.with_rows(*rows)))
        return self.stripes[-1]

    def accesses(self, tensor: int) -> Accesses:
        touches = self._touches[tensor]
        steps = np.concatenate([self.steps[touch.places] for touch in touches])
        starts = np.concatenate([touch.boxes.rows.start for touch in touches])
        stops = np.concatenate([touch.boxes.rows.stop for touch in touches])
        rows = Range(-stops, -starts) if self._bottom_up else Range(starts, stops)
        return accesses_of(steps, rows, self._program.tensors[tensor])

    def _tallest(self, part: Part) -> int:
        """The most quanta in a stripe of that Part."""
        rows = self._config.rows * part.grain
        if self._config.tapers:
            rows = min(rows, round(rows * self._last_rows * part.grain / part.rows))
        return max(1, rows // part.quantum)

    def _due(self, part: Part, touched: list[Box]) -> Integers:
        """For each quantum, the first step that reads what it writes, or writes what it reads or writes."""
        count = len(touched[0].rows.start)
        due = np.full(count, _NEVER)
        for use, boxes in zip(part.uses, touched, strict=True):
            for touch in self._touches.get(use.tensor, ()):
                if use.writes or touch.writes:
                    first, meets = self._first_meeting(boxes, touch.boxes)
                    np.minimum(due, self.steps[touch.places].take(first, mode="clip"), out=due, where=meets)
        due = np.minimum.accumulate(due[::-1])[::-1]
        needed = int(due.searchsorted(_NEVER))
        if needed:
            due[needed:] = due[needed - 1]
            return due
        return self._unawaited(part, touched)

    def _unawaited(self, part: Part, touched: list[Box]) -> Integers:
        """The steps of a Part that nothing in the group waits for, such as a border or a piece of a whole.

        It takes its turn among those that have other rows of its tensors, or else keeps up with the last.
        """
        count, before, after = len(touched[0].rows.start), [], []
        for use, boxes in zip(part.uses, touched, strict=True):
            for touch in self._touches.get(use.tensor, ()):
                steps, rows = self.steps[touch.places], touch.boxes.rows
                if len(steps) > 1 and boxes.rows.stop[-1] <= rows.start[0]:
                    before.append(steps[0])
                elif len(steps) > 1 and rows.stop[-1] <= boxes.rows.start[0]:
                    after.append(steps[-1] + 1)
        if before or after:
            return np.full(count, min([*before, max(after, default=_NEVER)]))
        pace = self.steps[self.stripes[0].places]
        return pace[np.arange(count) * len(pace) // count]

    def _first_meeting(self, boxes: Box, others: Box) -> tuple[Integers, NDArray[np.bool_]]:
        """For each of `boxes`, the first of `others` that it may meet, and whether there is any.

        Boxes that share rows count as meeting, unless all of one is stored before all of the other.
        """
        leads, trails = _ends_before(boxes, others), _ends_before(others, boxes)
        if self._bottom_up:
            leads, trails = trails, leads
        first = others.rows.stop.searchsorted(boxes.rows.start + trails, "right")
        return first, first < others.rows.start.searchsorted(boxes.rows.stop - leads)


def _ends_before(box: Box, other: Box) -> bool:
    """Whether, within a row of NHCWB16, one box is over before the other starts."""
    last = (box.channels.stop - 1) // BRICK, box.columns.stop - 1
    return last < (other.channels.start // BRICK, other.columns.start)


def accesses_of(steps: Integers, rows: Range, buffer: Buffer) -> Accesses:
    """The bytes of the rows of a tensor that those steps touch. This is where boxes become bytes."""
    order = steps.argsort()
    steps, starts, ends = steps[order], rows.start[order], rows.stop[order]
    differs = steps[1:] != steps[:-1]
    if np.count_nonzero(differs) < len(differs):
        firsts = np.concatenate(((True,), differs)).nonzero()[0]
        steps = steps[firsts]
        starts, ends = np.minimum.reduceat(starts, firsts), np.maximum.reduceat(ends, firsts)
    row_bytes = buffer.row_bytes
    return Accesses(steps, starts * row_bytes, ends * row_bytes)
