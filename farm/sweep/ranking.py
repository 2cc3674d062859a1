"""Which builds are best. Numbers from different estimators are never compared."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter, methodcaller

from farm.spec.records import SOURCES, Entry


def current(entries: Iterable[Entry], latest: Iterable[Entry]) -> list[Entry]:
    """The builds of each model's latest version. If that version failed, an older one does not stand in."""
    versions = {(entry.model, entry.target, entry.model_sha256) for entry in latest}
    return [entry for entry in entries if (entry.model, entry.target, entry.model_sha256) in versions]


def best(entries: Iterable[Entry]) -> list[Entry]:
    """For each model and target, the builds that no other is known to beat: one for each estimator."""
    rivals = defaultdict(list)
    for entry in entries:
        rivals[entry.model, entry.target, entry.target_id].append(entry)
    return [winner for group in rivals.values() for winner in _winners(group)]


def _winners(rivals: list[Entry]) -> Iterable[Entry]:
    for source in SOURCES:
        counts = [count for count in map(methodcaller("measured", source), rivals) if count]
        fewest = min(counts, default=None)
        rivals = [entry for entry in rivals if entry.measured(source) in (None, fewest)]
    # An estimate counts an operator on the CPU as free, so having fewer of those comes first.
    ranked = sorted(rivals, key=attrgetter("cpu_ops", "cycles", "sram_bytes", "flash_bytes"))
    return {entry.cycles_by: entry for entry in reversed(ranked)}.values()
