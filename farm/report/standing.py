"""How builds stand against Vela's, and against their budgets."""

from collections.abc import Callable, Iterable, Iterator
from statistics import geometric_mean
from typing import NamedTuple

import msgspec

from farm.records import Entry, Result
from farm.spec.build import Rival
from farm.sweep.compare import METRICS
from farm.targets import format_size

Built = Entry | Result

# By the field of Limits: what people call it, and how much of it a build takes.
_BUDGETS: dict[str, tuple[str, Callable[[Entry], int]]] = {
    "sram": (
        "SRAM",
        lambda entry: entry.shared_sram_bytes or (entry.sram_bytes or 0) + (entry.reserve_bytes or 0),
    ),
    "flash": ("flash", lambda entry: entry.flash_bytes or 0),
}


class Headroom(NamedTuple):
    budget: str
    limit: int
    spare: int

    def __str__(self) -> str:
        share = self.spare / (self.limit or 1)
        return f"{format_size(self.spare)} of {self.budget} to spare ({100 * share // 1:.0f}%)"


def headroom(entry: Entry) -> list[Headroom]:
    """What a build leaves of each limit that it was given."""
    limits = msgspec.json.decode(entry.options).get("limits", {})
    return [
        Headroom(name, limits[field], limits[field] - taken(entry))
        for field, (name, taken) in _BUDGETS.items()
        if limits.get(field) is not None
    ]


def percent(own: int | None, velas: int) -> str:
    return "same" if own == velas else f"{(own or 0) / velas - 1:+.1%}" if velas else "more"


def brief(built: Built, rival: Rival) -> str:
    if not rival.fits:
        return "Vela's does not fit"
    if _is_same(built, rival):
        return "Vela's schedule"
    cycles, sram = percent(built.cycles, rival.cycles), percent(built.sram_bytes, rival.sram_bytes)
    return f"vs Vela: {cycles} cycles, {sram} SRAM"


def opening(built: Built, rival: Rival) -> str:
    if _is_same(built, rival):
        return f"This is Vela's own schedule ({rival.label})."
    which = (
        "Against Vela's best within the same limits"
        if rival.fits
        else "Nothing of Vela's fits. Against its nearest"
    )
    return f"{which} ({rival.label}), by the same estimator:"


def figures(built: Built, rival: Rival) -> Iterator[tuple[str, int, int, str]]:
    """Each metric that a Rival has: its label, Vela's value, the build's, and the change."""
    for field, metric in () if _is_same(built, rival) else METRICS.items():
        velas, own = getattr(rival, field, None), getattr(built, field, None)
        said_twice = field == "arena_bytes" and rival.arena_bytes <= rival.sram_bytes
        if velas is not None and own is not None and not said_twice:
            yield metric.label, velas, own, percent(own, velas)


def printout(built: Built, rival: Rival) -> str:
    """Why the cycles that Vela prints are not the ones shown."""
    if not rival.printed_cycles or built.cycles_by == "vela":
        return ""
    return (
        f"Vela itself prints {rival.printed_cycles:,} cycles for its build. "
        "That is another estimator's count, which cannot be compared with these."
    )


def sentences(built: Built, rival: Rival) -> Iterator[str]:
    """One build against Vela's, for the terminal."""
    yield opening(built, rival)
    for label, velas, own, change in figures(built, rival):
        yield f"{label} {velas:,} -> {own:,} ({change})"
    yield from filter(None, [printout(built, rival)])


def overall(builds: Iterable[tuple[Built, Rival | None]]) -> Iterator[str]:
    """Many builds against Vela's."""
    known = [(built, rival) for built, rival in builds if rival]
    fitting = [(built, rival) for built, rival in known if rival.fits]
    if not all(_is_same(*pair) for pair in fitting):
        cycles, sram = (_mean_change(fitting, field) for field in ("cycles", "sram_bytes"))
        yield (
            f"Against Vela's best within the same limits, by the same estimator: {cycles:+.1%} cycles and "
            f"{sram:+.1%} SRAM (geometric means over {len(fitting)})."
        )
    elif fitting:
        yield f"Vela's own schedule is kept in {len(fitting)} of {len(known)}."
    if len(known) > len(fitting):
        yield f"Nothing of Vela's fits for {len(known) - len(fitting)} of {len(known)}."
    if known:
        yield "The cycles that Vela itself prints are another estimator's, and cannot be compared with these."


def _is_same(built: Built, rival: Rival) -> bool:
    figures = built.scheduled_by, built.cycles, built.sram_bytes, built.arena_bytes
    return figures == ("vela", rival.cycles, rival.sram_bytes, rival.arena_bytes)


def _mean_change(builds: Iterable[tuple[Built, Rival]], field: str) -> float:
    pairs = ((getattr(built, field), getattr(rival, field)) for built, rival in builds)
    return geometric_mean([own / velas for own, velas in pairs if own and velas] or [1]) - 1
