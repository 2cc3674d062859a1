"""A run's figures as a file to commit, and the gate that holds later runs to them."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from farm.files import read_text
from farm.records import Entry
from farm.spec.build import Estimator
from farm.spec.errors import UsageError
from farm.sweep.compare import METRICS, SCORES, Change, Comparison, compare, pair_by_name, worst_first

_Figure = Annotated[int, Meta(ge=0)] | Annotated[float, Meta(ge=0)]
# Every build has these. Without one, the gate would pass whatever became of it.
_REQUIRED_FIGURES = {"cycles", "sram_bytes", "arena_bytes", "flash_bytes", "cpu_ops"}


class Accepted(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What is kept of an Entry: nothing that depends on the store, the machine or the time."""

    model: str
    target: str
    status: Literal["ok", "no_fit", "failed"]
    figures: dict[str, _Figure] = {}  # by the fields of METRICS
    cycles_by: Estimator | None = None
    artifact: str | None = None
    data_id: str | None = None  # that the scores among the figures are on
    mode: str
    options: dict[str, Any]
    model_sha256: str | None
    target_id: str | None
    toolchain: str

    def __post_init__(self) -> None:
        if unknown := self.figures.keys() - METRICS.keys():
            raise ValueError(f"This npu-farm has no figure named {min(unknown)!r}")
        if self.status == "ok" and (missing := _REQUIRED_FIGURES - self.figures.keys()):
            raise ValueError(f"The figure {min(missing)!r} is missing")


class Baseline(Struct, frozen=True, forbid_unknown_fields=True):
    farm_baseline: Literal[1]  # the format's version
    results: Annotated[tuple[Accepted, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if len({(each.model, each.target) for each in self.results}) < len(self.results):
            raise ValueError("It lists a model twice for one target")

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"

    @property
    def entries(self) -> list[Entry]:
        """The results as a comparison takes them. The fields that only a store has are None."""
        return [_entry(each) for each in self.results]


def baseline_of(entries: Iterable[Entry]) -> Baseline:
    return Baseline(1, tuple(map(_accepted, sorted(entries, key=attrgetter("model", "target")))))


def read_baseline(path: Path) -> Baseline:
    if not path.exists():
        raise UsageError(f"There is no baseline {path}. Write one, and commit it: farm baseline -o {path}")
    try:
        return msgspec.json.decode(read_text(path), type=Baseline)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not a baseline that farm baseline wrote. {error}.") from None


def gate(old: str, new: str, accepted: Sequence[Entry], run: Sequence[Entry], threshold: float) -> Comparison:
    """Compare as between runs, except that whatever escapes the comparison is a regression too."""
    comparison = compare(old, new, pair_by_name(accepted, run), threshold)
    return replace(comparison, changes=worst_first(map(_held, comparison.changes)))


def _held(change: Change) -> Change:
    old, new = change.old, change.new
    if new is None:
        return replace(change, verdict="regressed", note="it is in the baseline, and not in this run")
    if old is None:
        return change if new.status == "ok" else replace(change, verdict="regressed", note="it is new")
    if old.status == new.status == "ok" and old.cycles_by != new.cycles_by:
        return replace(change, verdict="regressed")
    if old.data_id and new.status == "ok" and old.data_id != new.data_id:
        return replace(change, verdict="regressed", note="it was not scored on the baseline's data set")
    return change


def _accepted(entry: Entry) -> Accepted:
    fields = {field: value for field, value in asdict(entry).items() if field in Accepted.__struct_fields__}
    figures = {field: value for field in METRICS if (value := getattr(entry, field)) is not None}
    options = msgspec.json.decode(entry.options)
    if "data" not in options:  # a score from farm eval is in this store alone, so no other could match it
        figures, fields["data_id"] = {field: figures[field] for field in figures if field not in SCORES}, None
    fields |= {"figures": figures, "options": options}
    return Accepted(**fields)


def _entry(accepted: Accepted) -> Entry:
    known = asdict(accepted) | accepted.figures | {"options": msgspec.json.encode(accepted.options).decode()}
    fields: dict[str, Any] = {field: known.get(field) for field in Entry.__struct_fields__}
    return Entry(**fields)
