"""Work out, from its values alone, which part of which expected tensor a kernel has computed.

A command stream has no names. But a kernel's output is a whole tensor, perhaps reshaped, or else some of
its rows and channels, and on a random input no other window of any tensor comes near it.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from workers.npu.memory import Array

_PROBED_COLUMNS = 8
_MOST_PLACES = 64  # that are tried in one tensor
_PATIENCE = 32  # pieces of one shape in a row that are nowhere; a transpose can have thousands
_FEWEST_TO_RESEMBLE = 4
_SPREAD_VALUES = 4096  # enough to measure a large tensor's spread by
_NO_ERRORS = np.zeros(0)


class Place(NamedTuple):
    """Where a piece starts in an expected tensor, seen as rows of the piece's width and `depth` channels."""

    tensor: int
    depth: int
    row: int
    channel: int

    def window(self, values: Array, piece: Array) -> Array:
        height, width, depth = piece.shape
        rows = values.reshape(-1, width, self.depth)
        return rows[self.row : self.row + height, :, self.channel : self.channel + depth]


Hints = dict[Hashable, list[Place]]  # where each piece was found before


class Match(NamedTuple):
    places: list[Place]  # several if they are equally near
    expected: Array
    errors: Array  # absolute; empty if there are none
    total: float  # of the errors
    agrees: bool = False

    @property
    def is_exact(self) -> bool:
        return not self.total

    @property
    def resembles(self) -> bool:
        return self.is_exact or resembles(self.expected, self.errors)


def resembles(expected: Array, errors: Array) -> bool:
    """Whether values with these errors are much nearer than a guess that knew only the middle value."""
    if errors.size < _FEWEST_TO_RESEMBLE:
        return False
    some = expected.ravel()[:: expected.size // _SPREAD_VALUES | 1]
    middle = np.sort(some)[len(some) // 2]
    return bool(4 * errors.mean() < distance(some, middle).mean())


def distance(first: Array, second: Array) -> Array:
    if first.dtype.kind in "iub" and first.dtype.itemsize <= 2:
        return np.abs(np.subtract(first, second, dtype=np.int32))
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(np.abs(np.subtract(first, second, dtype=np.float64)), nan=np.inf, posinf=np.inf)
    return np.where((first == second) | (np.isnan(first) & np.isnan(second)), 0, gaps)


class Finder:
    """For one invocation. `hints` carries what was found on to the next, whose input may tell less apart."""

    def __init__(self, expected: Mapping[int, Array], hints: Hints) -> None:
        self._expected = {index: np.ascontiguousarray(values) for index, values in expected.items()}
        self._hints = hints
        self._whole: set[int] = set()
        self._covered: dict[int, Array] = {}  # of those that were found in pieces
        self._open: dict[np.dtype[np.generic], dict[int, None]] = defaultdict(dict)  # still worth searching
        self._sequels: dict[int, list[Place]] = {}  # what follows the latest piece of each unfinished tensor
        self._doubtful: set[int] = set()
        self._channel_starts: dict[tuple[int, int], set[int]] = defaultdict(lambda: {0})
        self._misses: Counter[Hashable] = Counter()
        self._by_content: dict[Hashable, list[int]] = defaultdict(list)
        for index, values in self._expected.items():
            self._open[values.dtype][index] = None
            self._by_content[_fingerprint(values)].append(index)

    def find(self, key: Hashable, piece: Array, agrees: Callable[[Match], bool]) -> Match | None:
        """The nearest window. If it agrees, it counts as covered."""
        if self._hints.get(key) == []:
            return None
        nearest = None
        for places in self._searches(key, piece):
            match = self._nearest(piece, places)
            if match and agrees(match):
                self._cover(match, piece)
                self._hints.setdefault(key, match.places)
                del self._misses[piece.shape, piece.dtype]
                return match._replace(agrees=True)
            if match and (nearest is None or match.total < nearest.total):
                nearest = match
        self._misses[piece.shape, piece.dtype] += 1
        self._hints.setdefault(key, nearest.places if nearest and nearest.resembles else [])
        return nearest

    def cover_twins(self, values: Array) -> bool:
        """Count the tensors that hold just these values as found, and say whether there are any."""
        twins = self._by_content.get(_fingerprint(values), [])
        self._whole.update(twins)
        return bool(twins)

    def is_touched(self, tensor: int) -> bool:
        return tensor in self._whole or tensor in self._covered

    def coverage(self, tensor: int) -> float:
        """The share of it that was found, from its start. A cascade omits last rows that nothing reads."""
        if tensor in self._whole:
            return 1
        covered = self._covered.get(tensor)
        return 0 if covered is None else int(covered.argmin()) / covered.size

    def is_window_covered(self, match: Match) -> bool:
        place = min(match.places)
        if place.tensor in self._whole:
            return True
        covered = self._covered.get(place.tensor)
        return covered is not None and bool(place.window(covered, match.expected).all())

    def _searches(self, key: Hashable, piece: Array) -> Iterator[list[Place]]:
        """Places to try, the cheapest to find first."""
        yield self._hints.get(key, [])
        _, width, depth = piece.shape
        twins = self._by_content.get(_fingerprint(piece), [])
        if twins and not _is_plain(piece):
            yield [Place(index, depth, 0, 0) for index in twins]
        if self._sequels and not _is_plain(piece):
            yield [place for places in self._sequels.values() for place in places if self._fits(place, piece)]
        if self._misses[piece.shape, piece.dtype] >= _PATIENCE:
            return
        candidates = [(index, self._expected[index]) for index in self._open[piece.dtype]]
        views = {
            (index, depth if values.size == piece.size else values.shape[-1])
            for index, values in candidates
            if values.size == piece.size or (values.size > piece.size and values.shape[-2:-1] == (width,))
        }
        yield [Place(index, depth, 0, 0) for index in twins] + self._probe(piece, views)
        reshaped = {(index, each) for index, values in candidates for each in (depth, *values.shape[-1:])}
        yield self._probe(piece, reshaped - views)

    def _fits(self, place: Place, piece: Array) -> bool:
        (height, width, depth), values = piece.shape, self._expected[place.tensor]
        rows, rest = divmod(values.size, width * place.depth)
        is_inside = not rest and place.row + height <= rows and place.channel + depth <= place.depth
        return is_inside and values.dtype == piece.dtype

    def _probe(self, piece: Array, views: set[tuple[int, int]]) -> list[Place]:
        """The places that are about as near as any, in a few columns of two rows of the piece."""
        height, width, _ = piece.shape
        columns = slice(None, None, max(1, width // _PROBED_COLUMNS))
        probe = piece[:, columns]
        probed_rows = {0, int(distance(probe, probe[0]).sum(axis=(1, 2)).argmax())}
        scored = []
        for corner, rows in self._slices(piece, views):
            starts = len(rows) - height + 1
            gaps = [distance(rows[y : y + starts, columns], probe[y]).sum(axis=(1, 2)) for y in probed_rows]
            scored.append((corner, np.add.reduce(gaps)))
        least = min((scores.min() for _, scores in scored), default=0)
        limit = least + min(least, probe[0].size) + 2
        return [
            corner._replace(row=row)
            for corner, scores in scored
            for row in self._thinned(np.flatnonzero(scores <= limit), corner, piece).tolist()
        ]

    def _slices(self, piece: Array, views: set[tuple[int, int]]) -> Iterator[tuple[Place, Array]]:
        """All rows of each range of channels that the piece could lie in."""
        height, width, depth = piece.shape
        for index, full_depth in sorted(views):
            values, row_size = self._expected[index], width * full_depth
            if values.size % row_size == 0 and values.size >= height * row_size:
                rows = values.reshape(-1, width, full_depth)
                for channel in self._channel_starts[index, full_depth]:
                    if channel + depth <= full_depth:
                        yield Place(index, full_depth, 0, channel), rows[:, :, channel : channel + depth]

    def _thinned(self, rows: Array, corner: Place, piece: Array) -> Array:
        """In a flat stretch a piece fits anywhere. Then try only abutting places, from the first gap on."""
        if len(rows) <= _MOST_PLACES:
            return rows
        height, width, _ = piece.shape
        row_count = self._expected[corner.tensor].size // (width * corner.depth)
        first_gap = round(self.coverage(corner.tensor) % 1 * row_count)
        return np.append(rows[rows >= first_gap][::height][:_MOST_PLACES], rows[-1])

    def _nearest(self, piece: Array, places: list[Place]) -> Match | None:
        nearest, least = None, np.inf
        for place in dict.fromkeys(places):
            window = place.window(self._expected[place.tensor], piece)
            errors = _NO_ERRORS if np.array_equal(window, piece) else distance(window, piece)
            total = float(errors.sum())
            if nearest is None or total < least:
                nearest, least = Match([place], window, errors, total), total
            elif total == least and (not total or np.array_equal(window, nearest.expected)):
                nearest.places.append(place)
        return nearest

    def _cover(self, match: Match, piece: Array) -> None:
        for place in match.places:
            values = self._expected[place.tensor]
            if not self.is_touched(place.tensor):
                self._misses.clear()
            if piece.size == values.size or self._is_filled_by(place, piece):
                self._whole.add(place.tensor)
                self._sequels.pop(place.tensor, None)
            else:
                self._sequels[place.tensor] = [
                    place._replace(channel=place.channel + piece.shape[2]),
                    place._replace(row=place.row + piece.shape[0], channel=0),
                ]
            self._channel_starts[place.tensor, place.depth].add(place.channel + piece.shape[2])
            # After a tie or a near match, the kernel that really computes this window may be yet to come.
            if len(match.places) > 1 or not match.is_exact:
                self._doubtful.add(place.tensor)
            if place.tensor not in self._doubtful and place.tensor in self._whole:
                self._open[values.dtype].pop(place.tensor, None)

    def _is_filled_by(self, place: Place, piece: Array) -> bool:
        if place.tensor not in self._covered:
            self._covered[place.tensor] = np.zeros(self._expected[place.tensor].size, bool)
        covered = self._covered[place.tensor]
        place.window(covered, piece).fill(True)
        return bool(covered[-1] and covered.all())


def _fingerprint(values: Array) -> Hashable:
    return values.dtype, values.size, zlib.crc32(np.ascontiguousarray(values).data)


def _is_plain(piece: Array) -> bool:
    """Whether all pixels are alike, as in padding, so that it may well be a window of other tensors too."""
    return piece.shape[0] * piece.shape[1] > 1 and all(
        (part == piece[0, 0]).all() for part in (piece[-1, -1], piece)
    )
