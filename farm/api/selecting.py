"""Finding the results that a user means.

A reference is a run (`nightly`, `nightly~1`, `nightly@12` or `12`) or the start of an artifact's id.
`model` and `target` narrow it by name, with shell wildcards. Alone, they mean the latest request's build.
"""

import fnmatch
import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from farm.records import UNFINISHED, Entry
from farm.spec.errors import FarmError, UsageError
from farm.spec.jobs import target_id
from farm.spelling import unknown
from farm.store import history
from farm.store.artifacts import resolve_artifact
from farm.sweep import ranking
from farm.targets import ACCELERATORS, builtin_target, parse_size


class Selection(Struct, frozen=True):
    """The arguments by which a query names builds."""

    reference: str | None = None
    model: str | None = None
    target: str | None = None
    best: bool = False
    fits: int | str | None = None  # an SRAM size, which must hold the runtime's reserve too


def find_run(db: Connection, reference: str) -> int | None:
    """The run that a reference names, or None if it is the start of an artifact's id."""
    run = history.find_run(db, reference)
    if run is None and not re.fullmatch("[0-9a-fA-F]+", reference):
        raise history.no_such_run(db, reference)
    if run and len(reference) > 3 and reference.isdigit() and history.starts_an_artifact(db, reference):
        raise UsageError(f"{reference} is both a run and an artifact. Write NAME@{run}, or more of the id.")
    return run


def select(db: Connection, wanted: Selection) -> list[Entry]:
    """The results meant: at least one, which may be a failure. An id gives its latest request alone."""
    if wanted.best or wanted.fits is not None:
        entries = stored_builds(db, replace(wanted, best=True))
        if wanted.reference is None:
            answered = {(entry.model, entry.target) for entry in entries}
            unanswered = (
                each for each in _latest(db, wanted, True) if (each.model, each.target) not in answered
            )
            entries += [_over_size(entry, wanted.fits) if entry.artifact else entry for entry in unanswered]
    else:
        entries = _latest(db, wanted) if wanted.reference is None else _referred(db, wanted)
    if not entries:
        raise UsageError("No build matches. List them with: farm artifacts")
    return entries if wanted.reference is None or history.find_run(db, wanted.reference) else entries[-1:]


def stored_builds(db: Connection, wanted: Selection) -> list[Entry]:
    """Every build that matches and is not withheld, whenever it was asked for."""
    entries = [entry for entry in _referred(db, wanted) if entry.status == "ok"]
    if wanted.best and wanted.reference is None:
        entries = ranking.stand_ins(entries, _latest(db, wanted, finished=True))
    if wanted.fits is not None:
        entries = ranking.fitting(entries, parse_size(wanted.fits))
    return ranking.best(entries) if wanted.best else entries


def select_one(db: Connection, wanted: Selection) -> Entry:
    entries = select(db, wanted)
    if wanted.reference is None and len({(entry.model, entry.target) for entry in entries}) == 1:
        # A build and a tune have different estimators, so neither can be called the better.
        entries = [max(entries, key=lambda entry: entry.request_id)]
    first, *others = entries
    if others:
        examples = ", ".join(
            f"{entry.short_id or entry.status} ({entry.model} on {entry.target})"
            for entry in (first, *others[:2])
        )
        raise UsageError(f"{1 + len(others)} builds match, such as {examples}. Give an id, or -m and -t.")
    if not first.artifact:
        raise FarmError(f"{first.model} on {first.target}: {no_build(first)}")
    return first


def no_build(entry: Entry) -> str:
    if entry.status in UNFINISHED:
        return "The request has not finished. Collect it with farm wait, or withdraw it with farm cancel."
    return f"There is no build ({entry.status}). {entry.error or ''}".rstrip()


def narrow(db: Connection, entries: list[Entry], model: str | None, target: str | None) -> list[Entry]:
    for field, pattern in (("model", model), ("target", target)):
        if pattern is not None:
            known = history.known_names(db, field)
            matching = re.compile(fnmatch.translate(pattern), re.IGNORECASE).match
            names = {pattern} if pattern in known else set(filter(matching, known))
            if not names:
                raise UsageError(unknown(field, pattern, known))
            entries = [entry for entry in entries if getattr(entry, field) in names]
    return entries


def built(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.artifact]


def _referred(db: Connection, wanted: Selection) -> list[Entry]:
    if wanted.reference is None:
        return _named(db, history.artifact_entries(db), wanted)
    if run := find_run(db, wanted.reference):
        entries = list(history.read_run(db, run).entries)
    else:
        entries = history.artifact_entries(db, [resolve_artifact(db, wanted.reference)])
    return narrow(db, entries, wanted.model, wanted.target)


def _latest(db: Connection, wanted: Selection, finished: bool = False) -> list[Entry]:
    """The latest request for each model and target by name."""
    entries = _named(db, history.latest_results(db, finished), wanted)
    return list({(entry.model, entry.target): entry for entry in entries}.values())


def _named(db: Connection, entries: list[Entry], wanted: Selection) -> list[Entry]:
    """The entries with these names, less the custom targets that older stores named after an accelerator."""
    entries = narrow(db, entries, wanted.model, wanted.target)
    if wanted.target is None or wanted.target.lower() not in ACCELERATORS:
        return entries
    builtin = target_id(builtin_target(wanted.target))
    return [entry for entry in entries if entry.target_id == builtin]


def _over_size(latest: Entry, fits: int | str | None) -> Entry:
    error = f"No stored build with the latest one's interface is within {fits} of SRAM. Try farm tune --sram."
    return replace(latest, status="no_fit", error=error, artifact=None, build_id=None)
