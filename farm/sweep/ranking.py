"""Which builds are best. Numbers from different estimators are never compared."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from operator import attrgetter, methodcaller

import msgspec
from msgspec import Struct

from farm.records import SOURCES, Entry
from farm.spec.options import VelaOptions


class _InterfaceOptions(Struct, frozen=True):
    """The options of a build or a tune that its firmware must know of."""

    int_io: bool = False
    keep_input: bool = False
    resident_weights: bool = False
    together: tuple[str, ...] = ()
    vela: VelaOptions = VelaOptions()


def stand_ins(entries: Iterable[Entry], latest: Iterable[Entry]) -> list[Entry]:
    """The builds that firmware could take in the place of what each latest request asked for.

    They are of the same version of the model, for the same hardware, and have the same interface. So if that
    version failed, an older one does not stand in.
    """
    asked = {_interface(entry): _options(entry.options) for entry in latest}
    return [
        entry
        for entry in entries
        if (wanted := asked.get(_interface(entry))) is not None
        and (not wanted.keep_input or _options(entry.options).keep_input)
        and (wanted.resident_weights or not entry.resident_bytes)
    ]


def fitting(entries: Iterable[Entry], sram: int) -> list[Entry]:
    """The builds that this much SRAM holds, with the runtime's reserve."""
    return [
        each
        for each in entries
        if each.artifact and (each.sram_bytes or 0) + (each.reserve_bytes or 0) <= sram
    ]


def best(entries: Iterable[Entry]) -> list[Entry]:
    """For each model and target, the builds that no other is known to beat: one for each estimator."""
    rivals = defaultdict(list)
    for entry in entries:
        rivals[entry.model, entry.target, entry.target_id].append(entry)
    return [winner for group in rivals.values() for winner in _winners(group)]


@lru_cache(1024)
def _options(stored: str) -> _InterfaceOptions:
    return msgspec.json.decode(stored, type=_InterfaceOptions)


def _interface(entry: Entry) -> tuple[object, ...]:
    options = _options(entry.options)
    calling = options.int_io, options.vela.separate_io_regions, options.vela.cop_format
    # A build that shares an arena suits only the builds that were made with it.
    own = entry.request_id if options.together else None
    return entry.model, entry.model_sha256, entry.target, entry.target_id, calling, own


def _winners(rivals: list[Entry]) -> Iterable[Entry]:
    for source in SOURCES:
        counts = [count for count in map(methodcaller("measured", source), rivals) if count]
        fewest = min(counts, default=None)
        rivals = [entry for entry in rivals if entry.measured(source) in (None, fewest)]
    # Cycles leave the CPU out. So unless all have the whole model's time, fewer operators there come first.
    speed = ("latency_ms",) if all(entry.latency_ms for entry in rivals) else ("cpu_ops", "cycles")
    ranked = sorted(rivals, key=attrgetter(*speed, "sram_bytes", "flash_bytes"))
    return {entry.cycles_by: entry for entry in reversed(ranked)}.values()
