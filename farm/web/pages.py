"""The pages. A name may hold any character, so it travels in the query and never in the path."""

import re
from collections import Counter, defaultdict
from functools import cache, partial
from typing import NamedTuple

from flask import Blueprint, abort, request
from sqlalchemy import Connection

from farm.api.sweeping import explained
from farm.records import Entry, Run
from farm.report.html import run_context
from farm.store import activity, browsing, history, schedules
from farm.store.artifacts import resolve_artifact
from farm.sweep.compare import DEFAULT_THRESHOLD, Judgement, compare, since
from farm.web.rendering import ID, library, render, requested

# These bound the work of a page, to keep it within 0.3 s in benchmarks/pages.py. Links lead to the rest.
RUNS_A_PAGE = 12
REQUESTS_A_PAGE = 240
EXPLAINED_ON_A_PAGE = 20
MOST_FOUND = 500
MOST_ARTIFACTS = 20
LONGEST_TEXT = 1000  # of a name or a search

pages = Blueprint("pages", __name__)


class RunRow(NamedTuple):
    run: Run
    statuses: Counter[str]
    verdicts: Counter[Judgement] | None  # of its changes, if it has a run to be compared with


@pages.get("/")
def runs() -> str:
    name = _text("name")
    with library().store.read() as db:
        ids = browsing.run_ids(db, name, _before(), RUNS_A_PAGE + 1)
        read, rows = cache(partial(history.read_run, db)), []
        for each in map(read, ids[:RUNS_A_PAGE]):
            comparison = since([*map(read, history.earlier_runs(db, each, 1))], each, DEFAULT_THRESHOLD)
            verdicts = Counter(change.verdict for change in comparison.changes) if comparison else None
            rows.append(RunRow(each, Counter(entry.status for entry in each.entries), verdicts))
        series = browsing.find_series(db, "", RUNS_A_PAGE)
    return render("runs.html", rows=rows, name=name, series=series, has_more=len(ids) > RUNS_A_PAGE)


@pages.get(f"/runs/<{ID}:run_id>")
def run(run_id: int) -> str:
    with library().store.read() as db:
        if not browsing.is_run(db, run_id):
            abort(404, "There is no such run. It may have been pruned.")
        shown = history.read_run(db, run_id)
        earlier = [history.read_run(db, each) for each in history.earlier_runs(db, shown, 1)]
        comparison = since(earlier, shown, DEFAULT_THRESHOLD)
        comparison = comparison and explained(db, comparison, EXPLAINED_ON_A_PAGE)
        yardsticks = history.read_yardsticks(db, run_id)
    return render("run.html", **run_context([shown], yardsticks, comparison, None))


@pages.get(f"/changes/<{ID}:old>/<{ID}:new>")
def change(old: int, new: int) -> str:
    with library().store.read() as db:
        before, after = requested(db, old), requested(db, new)
        comparison = explained(db, compare("before", "after", [(before, after)], DEFAULT_THRESHOLD))
    return render("change.html", old=before, new=after, comparison=comparison)


@pages.get(f"/results/<{ID}:request_id>")
def result(request_id: int) -> str:
    with library().store.read() as db:
        return _result_page(db, requested(db, request_id))


@pages.get("/artifacts/<string(maxlength=64):start>")
def artifact(start: str) -> str:
    with library().store.read() as db:
        entries = history.artifact_entries(db, [resolve_artifact(db, start)])
        return _result_page(db, entries[-1] if entries else abort(404, "No request for it is left."))


@pages.get("/models")
def models() -> str:
    with library().store.read() as db:
        return render("models.html", models=browsing.find_models(db, "", MOST_FOUND), most=MOST_FOUND)


@pages.get("/model")
def model() -> str:
    name = _text("name")
    with library().store.read() as db:
        batches = browsing.model_requests(db, name, _before(), REQUESTS_A_PAGE)
        entries = history.request_entries(db, batches) or abort(404, "There is no such model.")
    by_target = defaultdict(list)
    for entry in entries:
        by_target[entry.target].append(entry)
    older = min(batches) if len(batches) == REQUESTS_A_PAGE else None
    return render("model.html", name=name, by_target=sorted(by_target.items()), batches=batches, older=older)


@pages.get("/queue")
def queue() -> str:
    with library().store.read() as db:
        batches = activity.list_batches(db, RUNS_A_PAGE)
        busy = [each.batch for each in batches if each.status == "running"][:RUNS_A_PAGE]
        return render(
            "queue.html",
            batches=batches[:MOST_FOUND],
            progress={batch: activity.batch_progress(db, batch) for batch in busy},
            jobs=browsing.unfinished_jobs(db),
            workers=activity.live_workers(db),
            schedules=schedules.list_schedules(db),
        )


@pages.get("/search")
def search() -> str:
    text = _text("q").strip()
    with library().store.read() as db:
        is_id = re.fullmatch("[0-9a-f]{4,64}", text.lower())
        ids = browsing.find_artifacts(db, text.lower(), MOST_ARTIFACTS) if is_id else []
        return render(
            "search.html",
            text=text,
            models=browsing.find_models(db, text, MOST_FOUND),
            most=MOST_FOUND,
            series=browsing.find_series(db, text, MOST_FOUND),
            artifacts=history.artifact_entries(db, ids),
        )


def _result_page(db: Connection, entry: Entry) -> str:
    if not entry.artifact:
        return render("no_build.html", entry=entry)
    [detail] = history.read_details(db, [entry])
    return render("result.html", detail=detail, refusal=entry.error or library().refusal(entry.artifact))


def _text(parameter: str) -> str:
    text = request.args.get(parameter, "")
    return text if len(text) <= LONGEST_TEXT else abort(400, f"Give at most {LONGEST_TEXT:,} characters.")


def _before() -> int | None:
    """The id under which a page of a listing starts."""
    text = request.args.get("before", "0")
    return int(text) if re.fullmatch("[0-9]{1,18}", text) else abort(400, "`before` must be a number.")
