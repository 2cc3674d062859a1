"""The stripes of a group of Parts, and the order in which they run."""

from typing import NamedTuple

import numpy as np

from workers.pipeline.ir.parts import Buffer, Integers, Part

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

    stripes: slice  # in `Interleaving.steps`
    tops: Integers
    bottoms: Integers


class _Touch(NamedTuple):
    stripes: slice
    writes: bool
    starts: Integers  # mirrored when running bottom-up, so that they always rise
    ends: Integers


class Interleaving:
    """Grows from the last Part backwards. Each stripe runs just before the first one that needs it."""

    def __init__(self, config: StripeConfig, bottom_up: bool = False) -> None:
        self._config, self._bottom_up = config, bottom_up
        self._touches: dict[int, list[_Touch]] = {}
        self._last_rows = 0
        self.steps: Integers = np.empty(0, np.int64)  # of every stripe, in the order that they were added
        self.runs: list[Stripes] = []  # from the last Part to the first

    def prepend(self, part: Part) -> Stripes:
        ranges = part.quantum_bytes
        if self._bottom_up:
            ranges = [(-ends[::-1], -starts[::-1]) for starts, ends in ranges]
        count = len(ranges[0][0])
        if not self.runs:
            self._last_rows = part.rows
        due = self._due(part, ranges) if self.runs else np.zeros(count, np.int64)

        quanta = np.arange(count)
        firsts = np.flatnonzero((quanta - due.searchsorted(due)) % self._tallest(part) == 0)
        stops = np.append(firsts[1:], count)
        due = due[firsts]
        stripes = slice(len(self.steps), len(self.steps) + len(due))
        self.steps = np.concatenate(
            (self.steps + due.searchsorted(self.steps, "right"), due + quanta[: len(due)])
        )
        for use, (starts, ends) in zip(part.uses, ranges, strict=True):
            touch = _Touch(stripes, use.writes, starts[firsts], ends[stops - 1])
            self._touches.setdefault(use.tensor, []).append(touch)
        if self._bottom_up:
            firsts, stops = count - stops, count - firsts
        self.runs.append(Stripes(stripes, firsts * part.quantum, np.minimum(stops * part.quantum, part.rows)))
        return self.runs[-1]

    def accesses(self, tensor: int, buffer: Buffer) -> Accesses:
        touches = self._touches[tensor]
        steps = np.concatenate([self.steps[touch.stripes] for touch in touches])
        starts = np.concatenate([touch.starts for touch in touches])
        ends = np.concatenate([touch.ends for touch in touches])
        return (
            in_order(steps, -ends, -starts, buffer)
            if self._bottom_up
            else in_order(steps, starts, ends, buffer)
        )

    def _tallest(self, part: Part) -> int:
        """In quanta."""
        rows = self._config.rows
        if self._config.tapers:
            rows = min(rows, round(rows * self._last_rows / part.rows))
        return max(1, rows // part.quantum)

    def _due(self, part: Part, ranges: list[tuple[Integers, Integers]]) -> Integers:
        """For each quantum, the first step that reads what it writes, or writes what it reads or writes."""
        count = len(ranges[0][0])
        due = np.full(count, _NEVER)
        for use, (starts, ends) in zip(part.uses, ranges, strict=True):
            for touch in self._touches.get(use.tensor, ()):
                if use.writes or touch.writes:
                    first = touch.ends.searchsorted(starts, "right")
                    meets = first < touch.starts.searchsorted(ends)
                    due = np.minimum(
                        due, np.where(meets, self.steps[touch.stripes].take(first, mode="clip"), due)
                    )
        due = np.minimum.accumulate(due[::-1])[::-1]
        needed = int(due.searchsorted(_NEVER))
        if needed:
            return due.clip(max=due[needed - 1])
        pace = self.steps[
            self.runs[0].stripes
        ]  # nothing in the group waits for it: keep up with the last Part
        return pace[np.arange(count) * len(pace) // count]


def in_order(steps: Integers, starts: Integers, ends: Integers, buffer: Buffer) -> Accesses:
    """With one entry for each step, and in whole rows where the tensor has them."""
    order = steps.argsort()
    steps, starts, ends = steps[order], starts[order], ends[order]
    differs = steps[1:] != steps[:-1]
    if not differs.all():
        firsts = np.flatnonzero(np.append(True, differs))
        steps, starts, ends = (
            steps[firsts],
            np.minimum.reduceat(starts, firsts),
            np.maximum.reduceat(ends, firsts),
        )
    if buffer.grid:
        pitch = buffer.grid.pitch()
        starts, ends = starts - starts % pitch, ends + -ends % pitch
    return Accesses(steps, starts, ends)
