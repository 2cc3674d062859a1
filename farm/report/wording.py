"""Phrases that the terminal and the HTML report share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from farm.records import SOURCES, Detail, Entry, Result
from farm.spec.build import Placement, Repair, Shape
from farm.spec.times import format_time

BOUNDS = {"macs": "MACs", "output": "output stage", "sram": "SRAM", "flash": "flash"}
ESTIMATORS = {"vela": "Vela's estimate", "stream": "our estimate"}
PLACES = {"npu": "NPU", "rewritten": "NPU, rewritten", "folded": "folded away", "cpu": "CPU"}
REPAIRS = {
    "stream": "a command stream is mended",
    "copy": "a copy is added",
    "rule": "rewritten by the rule {rule}",
    "cpu": "moved to the CPU",
}


def time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def shape(dimensions: Shape | None) -> str:
    return "x".join(map(str, dimensions or ()))


def measured(entry: Entry) -> str:
    return ", ".join(f"{entry.measured(source):,} {source}" for source in SOURCES if entry.measured(source))


def estimate_error(entry: Entry) -> str:
    """Against the most trusted count, which the entry must have."""
    count = next(filter(None, map(entry.measured, SOURCES)))
    return f"the estimate is off by {(entry.cycles or 0) / count - 1:+.1%}"


def measured_against_estimate(entry: Entry) -> str:
    return measured(entry) and f"{measured(entry)}; {estimate_error(entry)}"


def resident(entry: Entry) -> str:
    if not entry.resident_bytes:
        return ""
    return (
        f"{entry.resident_bytes:,} bytes of weights; the first inference takes {entry.first_cycles:,} cycles"
    )


def shared(entry: Entry) -> str:
    size = entry.shared_sram_bytes
    return "" if size is None else f"{size:,} bytes of SRAM for all the models that take turns"


def why(placed: Placement) -> str:
    sentences = filter(None, (placed.rule, placed.reason, placed.advice))
    return " ".join(f"{sentence.rstrip('.')}." for sentence in sentences)


def not_plain(placements: Iterable[Placement]) -> dict[tuple[str, str, str], list[str]]:
    """The numbers of the CPU's operators and then of the rewritten ones, by place, operator and cause."""
    alike: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for placed in sorted(placements, key=lambda each: each.where != "cpu"):
        if placed.where in ("cpu", "rewritten"):
            alike[placed.where, placed.operator, why(placed)].append(f"#{placed.index}")
    return dict(alike)


def on_cpu(placements: Iterable[Placement]) -> str:
    counts = Counter(placed.operator for placed in placements if placed.where == "cpu")
    return ", ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items())


def provenance(detail: Detail) -> list[tuple[str, str]]:
    entry = detail.entry
    return [
        ("artifact", entry.artifact or ""),
        ("source", entry.model_sha256 or ""),
        ("toolchain", f"{entry.toolchain}: Vela {detail.vela_version}, LiteRT {detail.litert_version}"),
        ("built", f"{time(detail.built_at)} by {detail.built_by}"),
        *(("note", note) for note in detail.notes),
    ]


def some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def latency(built: Entry | Result) -> str:
    """The whole model's time, or the least that it can be. An older store's build has none."""
    if built.latency_ms is None:
        return "" if built.npu_ms is None else f">{format_time(built.npu_ms)}"
    return format_time(built.latency_ms)


def latency_split(built: Entry | Result) -> str:
    if built.npu_ms is None:
        return ""
    cpu = f"unknown ({some(built.unpriced or ())})" if built.cpu_ms is None else format_time(built.cpu_ms)
    return f"NPU {format_time(built.npu_ms)} + CPU {cpu}"


def score(entry: Entry | Result) -> str:
    shares = {
        "accuracy": entry.accuracy,
        "the source model's": entry.source_accuracy,
        "agreement": entry.agreement,
        "output error": entry.output_error,
    }
    return ", ".join(f"{label} {share:.2%}" for label, share in shares.items() if share is not None)


def repair(made: Repair) -> str:
    what = REPAIRS[made.kind].format(rule=made.rule)
    return f"{made.operator} {made.name}: {what}" if made.operator else what


def sram_gap(detail: Detail) -> str:
    """Why the layers' peak is under the build's SRAM, if it is."""
    entry, target = detail.entry, detail.target
    peak, total = max(layer.sram_bytes for layer in detail.layers), entry.sram_bytes or 0
    constants = (entry.flash_bytes or 0) * target.is_sram(target.const_port)
    if peak >= total:
        return ""
    text = f"The layers peak at {peak:,} bytes, and the build needs {total:,}."
    if constants:
        text += f" This target keeps {constants:,} bytes of weights and commands in SRAM throughout."
    if peak + constants < total:
        causes = "gaps between buffers, which keep one address for life, and tensors that no layer counts"
        example = "resident weights" if entry.resident_bytes else "the CPU's" if entry.cpu_ops else "state"
        text += f" The other {total - peak - constants:,} are {causes}, such as {example}."
    return text
