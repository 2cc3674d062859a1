"""What counts as a change between two results, and what counts as a regression."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from msgspec import Struct

from farm.records import SOURCES, Entry, Run
from farm.spec.errors import UsageError

DEFAULT_THRESHOLD = 1.0  # percent

# In the order that they are listed. "changed" is within the threshold, or cannot be judged.
Judgement = Literal["regressed", "improved", "changed", "added", "removed"]
_JUDGEMENTS = get_args(Judgement)


class Metric(Struct, frozen=True):
    """A field of Entry."""

    field: str
    label: str
    exact: bool = False  # every change is past the threshold
    unit: Literal["count", "ms", "share"] = "count"
    more_is_better: bool = False


METRICS = {
    metric.field: metric
    for metric in (
        Metric("latency_ms", "time", unit="ms"),
        Metric("cpu_ms", "time on the CPU", unit="ms"),
        Metric("cycles", "cycles"),
        Metric("board_cycles", "cycles on the board"),
        Metric("fvp_cycles", "cycles on the FVP"),
        Metric("sram_bytes", "SRAM bytes"),
        Metric("arena_bytes", "arena bytes"),
        Metric("shared_sram_bytes", "shared SRAM bytes"),
        Metric("flash_bytes", "flash bytes"),
        Metric("cpu_ops", "CPU operators", exact=True),
        Metric("accuracy", "accuracy", exact=True, unit="share", more_is_better=True),
        Metric("agreement", "agreement with the source model", unit="share", more_is_better=True),
        Metric("output_error", "output error", unit="share"),
    )
}
SCORES = [field for field, metric in METRICS.items() if metric.unit == "share"]
_CAUSES = {"model": "model_sha256", "target": "target_id", "options": "options", "toolchain": "toolchain"}


class Delta(Struct, frozen=True):
    metric: str
    old: float
    new: float
    percent: float | None  # None from 0
    significant: bool  # past the threshold, and not overruled by a measurement


class Culprit(Struct, frozen=True):
    """An operator of the source model that is behind a change."""

    metric: str
    index: int
    operator: str
    name: str
    old: int | None  # None if only one side has it
    new: int | None
    subgraph: int = 0


class Change(Struct, frozen=True):
    model: str
    target: str
    verdict: Judgement
    old: Entry | None
    new: Entry | None
    causes: tuple[str, ...] = ()  # which of model, target, options and toolchain differ
    deltas: tuple[Delta, ...] = ()
    note: str | None = None
    layers: tuple[Culprit, ...] = ()


class Comparison(Struct, frozen=True):
    old: str
    new: str
    threshold: float
    changes: tuple[Change, ...]  # worst first
    unchanged: tuple[tuple[str, str], ...]  # model and target

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.verdict == "regressed"]


Pair = tuple[Entry | None, Entry | None]


def pair_by_name(old: Iterable[Entry], new: Iterable[Entry]) -> list[Pair]:
    before, after = ({(entry.model, entry.target): entry for entry in side} for side in (old, new))
    return [(before.get(key), after.get(key)) for key in after | before]


def compare(old: str, new: str, pairs: Sequence[Pair], threshold: float) -> Comparison:
    """Judge each pair. `old` and `new` label the two sides."""
    if not 0 <= threshold < math.inf:
        raise UsageError("The threshold is a percentage, and must be 0 or more.")
    changes = [_change(*pair, threshold) for pair in pairs]
    return Comparison(
        old,
        new,
        threshold,
        worst_first(filter(_differs, changes)),
        tuple((change.model, change.target) for change in changes if not _differs(change)),
    )


def since(earlier: Sequence[Run], run: Run, threshold: float) -> Comparison | None:
    """A run against the first of `earlier`, if there is one and both have finished."""
    if not (earlier and earlier[0].finished and run.finished):
        return None
    return compare(earlier[0].label, run.label, pair_by_name(earlier[0].entries, run.entries), threshold)


def worst_first(changes: Iterable[Change]) -> tuple[Change, ...]:
    return tuple(sorted(changes, key=_severity))


def _change(old: Entry | None, new: Entry | None, threshold: float) -> Change:
    if old is None or new is None:
        only = old or new
        assert only
        return Change(only.model, only.target, "added" if new else "removed", old, new)
    causes = tuple(cause for cause, field in _CAUSES.items() if getattr(old, field) != getattr(new, field))
    if old.mode != new.mode and "options" not in causes:
        causes += ("options",)
    if old.status != "ok" or new.status != "ok":
        verdict: Judgement = (
            "regressed" if old.status == "ok" else "improved" if new.status == "ok" else "changed"
        )
        return Change(new.model, new.target, verdict, old, new, causes)

    deltas = tuple(_deltas(old, new, threshold))
    worse = {
        (each.new > each.old) != METRICS[each.metric].more_is_better for each in deltas if each.significant
    }
    verdict = "regressed" if True in worse else "improved" if worse else "changed"
    notes = []
    if old.cycles_by != new.cycles_by:
        notes.append(
            f"estimated cycles are not compared: the estimators are {old.cycles_by} and {new.cycles_by}"
        )
    if old.latency_ms and new.unpriced:
        verdict = "regressed"
        notes.append(f"the time is now unknown: there is no estimate for {', '.join(new.unpriced)}")
    if old.data_id and new.data_id and old.data_id != new.data_id:
        notes.append("scores are not compared: they are on different data sets")
    return Change(new.model, new.target, verdict, old, new, causes, deltas, "; ".join(notes) or None)


def _deltas(old: Entry, new: Entry, threshold: float) -> Iterable[Delta]:
    measured = [f"{source}_cycles" for source in SOURCES if old.measured(source) and new.measured(source)]
    decides_speed = (*measured, "cycles")[0]
    for field, metric in METRICS.items():
        before, after = getattr(old, field), getattr(new, field)
        if before is None or after is None or before == after:
            continue
        if field in ("cycles", "latency_ms") and old.cycles_by != new.cycles_by:
            continue
        if field in SCORES and old.data_id != new.data_id:
            continue
        if field == "arena_bytes" and after - before == (new.sram_bytes or 0) - (old.sram_bytes or 0):
            continue  # the arena is in SRAM, so it would be said twice
        past = metric.exact or 100 * abs(after - before) > threshold * before
        overruled = field.endswith("cycles") and field != decides_speed
        if field == "latency_ms":  # a device's count overrules it, and leaves the CPU's part to be judged
            overruled = bool(measured)
        elif field == "cpu_ms":
            past = 100 * abs(after - before) > threshold * (old.latency_ms or 0)
            overruled = not measured and old.cycles_by == new.cycles_by
        elif field in SCORES and field != "accuracy":  # labels say more than the source model does
            overruled = old.accuracy is not None and new.accuracy is not None
        percent = round(100 * (after - before) / before, 2) if before else None
        yield Delta(field, before, after, percent, past and not overruled)


def _differs(change: Change) -> bool:
    if change.old is None or change.new is None:
        return True
    return change.old.status != change.new.status or bool(change.deltas or change.note)


def _severity(change: Change) -> tuple[int, float]:
    sizes = [math.inf if delta.percent is None else abs(delta.percent) for delta in change.deltas]
    return _JUDGEMENTS.index(change.verdict), -max(sizes, default=math.inf)
