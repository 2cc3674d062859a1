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
    "sram": ("SRAM", lambda entry: (entry.sram_bytes or 0) + (entry.reserve_bytes or 0)),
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


def sentences(built: Built, rival: Rival) -> Iterator[str]:
    """One build against Vela's, and why Vela's own printout differs."""
    if _is_same(built, rival):
        yield f"This is Vela's own schedule ({rival.label})."
    else:
        opening = (
            "Against Vela's best within the same limits"
            if rival.fits
            else "Nothing of Vela's fits. Against its nearest"
        )
        yield f"{opening} ({rival.label}), by the same estimator:"
        for field in ("cycles", "sram_bytes", "arena_bytes", "flash_bytes"):
            own, velas = getattr(built, field), getattr(rival, field)
            if field != "arena_bytes" or velas > rival.sram_bytes:  # an arena in SRAM would be said twice
                yield f"{METRICS[field].label} {velas:,} -> {own:,} ({percent(own, velas)})"
    if rival.printed_cycles and built.cycles_by != "vela":
        yield (
            f"Vela itself prints {rival.printed_cycles:,} cycles for its build. "
            "That is another estimator's count, which cannot be compared with these."
        )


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
