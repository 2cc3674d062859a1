"""Reports as one HTML file, with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from functools import cache

from jinja2 import Environment

from farm.records import Detail, Run, Yardsticks
from farm.report import changes, charts, reproduce, standing, wording
from farm.spec.times import format_time
from farm.sweep.compare import Comparison
from farm.targets import format_size
from farm.templating import environment


def artifact_page(detail: Detail) -> str:
    return report_templates().get_template("artifact.html").render(detail=detail)


def run_page(context: Mapping[str, object]) -> str:
    return report_templates().get_template("run.html").render(context)


def run_context(
    runs: Sequence[Run],
    yardsticks: Mapping[int, Yardsticks],
    comparison: Comparison | None,
    details: Sequence[Detail] | None,
) -> dict[str, object]:
    """What run.html shows of the last of `runs`, which are oldest first. `details` get a section each."""
    run = runs[-1]
    by_name = [{(entry.model, entry.target): entry for entry in each.entries} for each in runs]
    return {
        "run": run,
        "runs": runs,
        "models": list(dict.fromkeys(entry.model for entry in run.entries)),
        "targets": list(dict.fromkeys(entry.target for entry in run.entries)),
        "cells": by_name[-1],
        "histories": {key: [entries.get(key) for entries in by_name] for key in by_name[-1]},
        "yardsticks": yardsticks,
        "overall": standing.overall(
            (each, yardsticks[each.build].against_vela) for each in run.entries if each.artifact
        ),
        "comparison": comparison,
        "changed": {(each.model, each.target): each for each in (comparison.changes if comparison else ())},
        "details": details,
        "detailed": {detail.entry.request_id for detail in details or ()},
    }


@cache
def report_templates(*overriding: str) -> Environment:
    """The report's templates, behind those of the `overriding` packages."""
    templates = environment(*overriding, "farm.report")
    templates.filters |= {
        "size": format_size,
        "count": "{:,}".format,
        "time": wording.time,
        "ms": format_time,
    }
    templates.globals |= {
        "charts": charts,
        "changes": changes,
        "reproduce": reproduce,
        "standing": standing,
        "wording": wording,
    }
    return templates
