"""Cycle counts from a CSV file."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from farm.files import read_text
from farm.records import SOURCES, Measurement, Source
from farm.spec.errors import UsageError
from farm.spelling import unknown

_REQUIRED = ("artifact", "cycles")
_OPTIONAL = ("source", "target")
# Digits, perhaps in thousands, then perhaps zeros after a decimal mark. A lone dot before three digits
# is refused: 900.000 could be either.
_COUNT = re.compile(
    r"(?!\d+\.\d{3}$)"
    r"(?P<digits>\d{1,15}|[1-9]\d{0,2}(?P<mark>[,.'\u2019_ \xa0\u202f])\d{3}((?P=mark)\d{3}){0,3})"
    r"((?!(?P=mark))[.,]0{1,2})?",
    re.A,
)


def parse_cycles(text: str) -> int:
    match = _COUNT.fullmatch(text.strip())
    count = int(re.sub(r"\D", "", match["digits"])) if match else 0
    if not count:
        raise UsageError(f"{text!r} is not a count of cycles. Write a whole number above 0, in plain digits.")
    return count


def read_measurements(path: Path, source: Source = "board", target: str | None = None) -> list[Measurement]:
    """The rows below a header that names `artifact` and `cycles`. The arguments fill empty cells."""
    measurements = []
    for line, cells in _records(path):
        try:
            measurements.append(_measurement(cells, source, target))
        except UsageError as error:
            raise UsageError(f"{path}, line {line}: {error}") from None
    if not measurements:
        raise UsageError(f"{path} has no rows below its header.")
    return measurements


def _measurement(cells: dict[str, str], default_source: Source, default_target: str | None) -> Measurement:
    if cells[""]:
        raise UsageError("It has more cells than the header. Write numbers without commas, or quote them.")
    if not cells.get("artifact"):
        raise UsageError("The artifact's id is missing.")
    source = cells.get("source", "").lower() or default_source
    if source not in SOURCES:
        raise UsageError(unknown("source", source, SOURCES))
    cycles = parse_cycles(cells.get("cycles", ""))
    return Measurement(cells["artifact"], cycles, source, cells.get("target") or default_target)


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and its cells by column. Cells past the last column go under ""."""
    text = read_text(path)
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise UsageError(f"{path}, line {reader.line_num}: {error}.") from None
        for position, (_, cells) in enumerate(rows):
            if set(_REQUIRED) <= set(header := [cell.lower() for cell in cells]):
                yield from _below(header, rows[position + 1 :], path)
                return
    raise UsageError(f"{path} needs a header row that names the columns artifact and cycles.")


def _below(
    header: list[str], rows: list[tuple[int, list[str]]], path: Path
) -> Iterator[tuple[int, dict[str, str]]]:
    if "cycles_by" in header:
        raise UsageError(
            f"{path} has a cycles_by column, so its cycles look like the farm's own estimates. "
            "Put the measured counts under cycles, and delete cycles_by."
        )
    for column in (*_REQUIRED, *_OPTIONAL):
        if header.count(column) > 1:
            raise UsageError(f"{path} has more than one column called {column}.")
    for line, cells in rows:
        if any(cells):
            named = {column: cell for column, cell in zip(header, cells, strict=False) if column}
            yield line, named | {"": "".join(cells[len(header) :])}
