"""Finding the results that a user means.

A reference is a run (`nightly`, `nightly~1`, `nightly@12` or `12`) or the start of an artifact's id.
`model` and `target` narrow it by name, with shell wildcards. Alone, they mean the best current builds.
"""

import fnmatch
import re
from collections.abc import Iterable

from sqlalchemy import Connection

from farm.spec.errors import FarmError, UsageError
from farm.spec.records import Entry
from farm.spec.spelling import unknown
from farm.store import history
from farm.store.artifacts import resolve_artifact
from farm.sweep import ranking


def find_run(db: Connection, reference: str) -> int | None:
    """The run that a reference names, or None if it is the start of an artifact's id."""
    run = history.find_run(db, reference)
    if run is None and not re.fullmatch("[0-9a-fA-F]+", reference):
        raise history.no_such_run(db, reference)
    if run and len(reference) > 3 and reference.isdigit() and history.starts_an_artifact(db, reference):
        raise UsageError(f"{reference} is both a run and an artifact. Write NAME@{run}, or more of the id.")
    return run


def select(db: Connection, reference: str | None, model: str | None, target: str | None) -> list[Entry]:
    """At least one result, which may be a failure. An artifact's id gives its latest request alone."""
    entries = narrow(db, referred(db, reference), model, target)
    if reference is None:
        latest = narrow(db, history.latest_results(db), model, target)
        entries = ranking.best(ranking.current(entries, latest))
        answered = {(entry.model, entry.target) for entry in entries}
        entries += [entry for entry in latest if (entry.model, entry.target) not in answered]
    if not entries:
        raise UsageError("No build matches. List them with: farm artifacts")
    return entries if reference is None or history.find_run(db, reference) else entries[-1:]


def select_one(db: Connection, reference: str | None, model: str | None, target: str | None) -> Entry:
    entries = select(db, reference, model, target)
    if reference is None and len({(entry.model, entry.target) for entry in entries}) == 1:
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


def referred(db: Connection, reference: str | None) -> list[Entry]:
    if reference is None:
        return history.artifact_entries(db)
    if run := find_run(db, reference):
        return list(history.read_run(db, run).entries)
    return history.artifact_entries(db, [resolve_artifact(db, reference)])
