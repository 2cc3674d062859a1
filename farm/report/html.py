"""Reports as one HTML file, with no script and nothing to fetch."""

from collections.abc import Sequence

from farm.report import changes, charts, reproduce, wording
from farm.spec.records import Detail, Run
from farm.sweep.compare import Comparison
from farm.targets import format_size
from farm.templating import environment


def artifact_page(detail: Detail) -> str:
    return _render("artifact.html", detail=detail)


def run_page(runs: Sequence[Run], comparison: Comparison | None, details: Sequence[Detail]) -> str:
    """The page for the last of `runs`, which are oldest first. `details` get a section each."""
    run = runs[-1]
    by_name = [{(entry.model, entry.target): entry for entry in each.entries} for each in runs]
    return _render(
        "run.html",
        run=run,
        runs=runs,
        models=list(dict.fromkeys(entry.model for entry in run.entries)),
        targets=list(dict.fromkeys(entry.target for entry in run.entries)),
        cells=by_name[-1],
        histories={key: [entries.get(key) for entries in by_name] for key in by_name[-1]},
        comparison=comparison,
        changed={
            (change.model, change.target): change for change in (comparison.changes if comparison else ())
        },
        details=details,
        detailed={detail.entry.request_id for detail in details},
    )


def _render(template: str, **context: object) -> str:
    templates = environment("farm.report")
    templates.filters |= {"size": format_size, "count": "{:,}".format, "time": wording.time}
    templates.globals |= {"charts": charts, "changes": changes, "reproduce": reproduce, "wording": wording}
    return templates.get_template(template).render(context)
