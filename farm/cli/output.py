"""Printing rows as a table, JSON or CSV. Whatever text they hold stays text."""

import csv
import functools
import io
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import click
import msgspec

from farm.files import as_cell

Format = Literal["table", "json", "csv"]

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_GAP = "  "
_NARROWEST = 12  # a column of text is never wrapped tighter than this


class Column(NamedTuple):
    """A column of a table: its heading, and the field that it shows or a function of the row."""

    heading: str
    value: str | Callable[[Any], object]
    right: bool = False  # numbers are aligned right anyway; this is for text such as "24 KiB"

    def of(self, row: Any) -> object:
        if callable(self.value):
            return self.value(row)
        return row[self.value] if isinstance(row, Mapping) else getattr(row, self.value)


class _CellWrapper(textwrap.TextWrapper):
    """Wraps a cell's text, and breaks names and paths between their parts."""

    wordsep_re = re.compile(r"(\s+|[^\s_/-]*[_/-])")


def format_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --json and --csv, and pass the command the chosen `format`."""

    @click.option("--json", "as_json", is_flag=True, help="Print JSON alone.")
    @click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
    @functools.wraps(command)
    def run(*args: Any, as_json: bool, as_csv: bool, **arguments: Any) -> Any:
        if as_json and as_csv:
            raise click.UsageError("Give --json or --csv, not both.")
        return command(*args, format="json" if as_json else "csv" if as_csv else "table", **arguments)

    return run


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON alone.")


def print_rows(
    rows: Sequence[Any],
    columns: Sequence[Column],
    format: Format,
    *,
    empty: str = "",
    fields: Sequence[str] = (),
) -> None:
    """Print structs or dicts. JSON and CSV have all their fields; `columns` shape only the table.

    A listing that may have no rows gives the text for that as `empty`, and its CSV header as `fields`.
    """
    if format == "json":
        print_json(rows)
    elif format == "csv":
        print_csv(rows, fields)
    elif rows:
        print_table(rows, columns)
    elif empty:
        print_text(empty)


def print_json(value: object) -> None:
    try:
        click.echo(msgspec.json.format(msgspec.json.encode(value)))
    except UnicodeEncodeError:  # a path that is not valid Unicode, which only escapes can spell
        import json

        click.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def print_csv(rows: Sequence[Any], fields: Sequence[str] = ()) -> None:
    """Print rows as CSV in UTF-8, whatever the terminal's encoding. `fields` heads even no rows."""
    records = msgspec.to_builtins(rows)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if header := records[0] if records else fields:
        writer.writerow(map(_csv_cell, header))
    writer.writerows(map(_csv_cell, record.values()) for record in records)
    click.echo(text.getvalue().encode(), nl=False)


def print_table(rows: Iterable[Any], columns: Sequence[Column], *, always_wrap: bool = False) -> None:
    """Print a table. Long text wraps where the width is known; through a pipe, a row is one line."""
    values = [[column.of(row) for column in columns] for row in rows]
    right = [
        column.right or any(isinstance(row[index], int | float) for row in values)
        for index, column in enumerate(columns)
    ]
    cells = [[_cell(column.heading) for column in columns], *(list(map(_cell, row)) for row in values)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if always_wrap or sys.stdout.isatty() or "COLUMNS" in os.environ:
        _squeeze(widths, right, _width())
    heading, *body = [_row_text(row, widths, right) for row in cells]
    click.echo("\n".join([click.style(heading, bold=True), *body]))


def print_text(text: str, *, indent: str = "", err: bool = False) -> None:
    """Print sentences, wrapped to the terminal. Paths and ids are never split."""
    wrapper = textwrap.TextWrapper(_width(), indent, indent, break_long_words=False, break_on_hyphens=False)
    click.echo("\n".join(wrapper.fill(line) for line in printable(text).splitlines()), err=err)


def printable(text: str) -> str:
    """Text that cannot drive the terminal."""
    return _CONTROL_CHARACTERS.sub("?", text)


def _width() -> int:
    return shutil.get_terminal_size().columns


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M}"
    return re.sub(r"[\t\n]", " ", printable(str(value)))


def _squeeze(widths: list[int], right: Sequence[bool], total: int) -> None:
    """Narrow the widest columns of text until the table fits."""
    texts = [index for index, is_number in enumerate(right) if not is_number]
    while texts and sum(widths) + len(_GAP) * (len(widths) - 1) > total:
        widest = max(texts, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST:
            return
        widths[widest] -= 1


def _row_text(cells: Sequence[str], widths: Sequence[int], right: Sequence[bool]) -> str:
    wrapped = [
        [cell] if len(cell) <= width else _CellWrapper(width).wrap(cell)
        for cell, width in zip(cells, widths, strict=True)
    ]
    lines = (
        _GAP.join(
            (str.rjust if to_right else str.ljust)(part, width)
            for part, width, to_right in zip(parts, widths, right, strict=True)
        ).rstrip()
        for parts in zip_longest(*wrapped, fillvalue="")
    )
    return "\n".join(lines)


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        # csv leaves a carriage return unquoted, and a formula could follow it.
        return printable(as_cell(value))
    return msgspec.json.encode(value).decode() if isinstance(value, dict | list | tuple | bool) else value
