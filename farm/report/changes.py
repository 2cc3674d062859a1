"""A comparison in words: for the terminal, for a pull request, and for a CI server."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from xml.etree import ElementTree

from farm.spec.times import format_time
from farm.sweep.compare import METRICS, Change, Comparison, Culprit, Delta

_LONGEST_NAME = 32
_FORMATS: dict[str, Callable[[float], str]] = {
    "count": "{:,}".format,
    "ms": partial(format_time, digits=4),
    "share": "{:.2%}".format,
}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def summary(comparison: Comparison) -> str:
    counts = Counter(change.verdict for change in comparison.changes)
    parts = [f"{count} {verdict}" for verdict, count in counts.items()]
    parts.append(f"{len(comparison.unchanged)} unchanged")
    return f"{comparison.old} -> {comparison.new}: {', '.join(parts)} (threshold {comparison.threshold:g}%)"


def cause(change: Change) -> str:
    return f"{' and '.join(change.causes)} changed" if change.causes else ""


def effects(change: Change) -> list[str]:
    """A line for the status, and one for each number that moved."""
    old, new = change.old, change.new
    lines = [_delta(delta) for delta in change.deltas]
    if old and new and old.status != new.status:
        lines.append(f"{old.status} -> {new.status}")
    if new and new.error:
        lines.append(new.error)
    return [*lines, change.note] if change.note else lines


def culprit_line(culprit: Culprit) -> str:
    if culprit.metric == "cpu_ops":
        what = "now on the CPU" if culprit.new else "no longer on the CPU"
    else:
        what = f"{(culprit.new or 0) - (culprit.old or 0):+,} {METRICS[culprit.metric].label}"
        what += " (new)" if culprit.old is None else " (gone)" if culprit.new is None else ""
    return f"#{culprit.index} {culprit.operator} {what}: {short_name(culprit.name)}"


def short_name(name: str) -> str:
    """The end of a tensor's first name. Converters join the paths of fused operations with semicolons."""
    first = name.partition(";")[0]
    return first if len(first) <= _LONGEST_NAME else f"...{first[3 - _LONGEST_NAME :]}"


def _delta(delta: Delta) -> str:
    metric = METRICS[delta.metric]
    percent = "" if delta.percent is None or metric.exact else f" ({delta.percent:+.1f}%)"
    old, new = map(_FORMATS[metric.unit], (delta.old, delta.new))
    return f"{metric.label} {old} -> {new}{percent}"


def markdown(comparison: Comparison) -> str:
    lines = [f"**{_markdown_text(summary(comparison))}**", ""]
    if comparison.changes:
        lines += ["| model | target | verdict | cause | change | layers |", "|---|---|---|---|---|---|"]
    for change in comparison.changes:
        cells: list[list[str]] = [
            [change.model],
            [change.target],
            [change.verdict],
            [cause(change)],
            effects(change),
        ]
        cells.append([culprit_line(culprit) for culprit in change.layers])
        lines.append(f"| {' | '.join('<br>'.join(map(_markdown_text, cell)) for cell in cells)} |")
    return "\n".join(
        [*lines, "", "Times and cycles are estimates, except where a board or the FVP is named.", ""]
    )


def _markdown_text(text: str) -> str:
    """Escape what could start markup. An underscore inside a word cannot."""
    one_line = " ".join(text.split())
    return re.sub(r"[\\`*\[\]<|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line)


def junit(comparison: Comparison) -> str:
    """One test case for each model and target, which fails if it regressed."""
    suite = ElementTree.Element(
        "testsuite",
        name=f"farm diff {comparison.old} {comparison.new}",
        tests=str(len(comparison.changes) + len(comparison.unchanged)),
        failures=str(len(comparison.regressions)),
        errors="0",
    )
    for change in comparison.changes:
        case = ElementTree.SubElement(suite, "testcase", classname=change.target, name=change.model)
        lines = [change.verdict, cause(change), *effects(change), *map(culprit_line, change.layers)]
        if change.verdict == "regressed":
            body = ElementTree.SubElement(case, "failure", message="; ".join(effects(change)))
        else:
            body = ElementTree.SubElement(case, "system-out")
        body.text = "\n".join(filter(None, lines))
    for model, target in comparison.unchanged:
        ElementTree.SubElement(suite, "testcase", classname=target, name=model)
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return _NOT_XML.sub("?", ElementTree.tostring(root, encoding="unicode")) + "\n"
