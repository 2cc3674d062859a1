"""Showing the results of builds and tunes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from farm.cli.output import Column, Format, print_rows, print_table, print_text
from farm.records import SHORT_ID, UNFINISHED, Result
from farm.report import standing, wording
from farm.spec.build import FrontPoint
from farm.spec.times import format_time

_MOST_IN_DETAIL = 3  # with more results than this, fronts and checks are left to --json and farm show
_FRONT_ROWS = 8


def _kib(size: int | None) -> str:
    return "-" if size is None else f"{size / 1024:,.1f}"


def _against_vela(result: Result) -> str | None:
    if not (rival := result.against_vela):
        return None
    return standing.percent(result.cycles, rival.cycles) if rival.fits else "no fit"


def _ms(text: str) -> str | None:
    return text.removesuffix(" ms") or None


LATENCY_COLUMN = Column("ms", lambda built: _ms(wording.latency(built)), right=True)
_COLUMNS = (
    Column("model", "model"),
    Column("target", "target"),
    Column("status", lambda result: "cached" if result.cached and result.status == "ok" else result.status),
    LATENCY_COLUMN,
    Column("CPU ms", lambda result: result.cpu_ms and _ms(format_time(result.cpu_ms)), right=True),
    Column("cycles", "cycles"),
    Column("SRAM KiB", lambda result: _kib(result.sram_bytes), right=True),
    Column("flash KiB", lambda result: _kib(result.flash_bytes), right=True),
    Column("CPU", "cpu_ops"),
)


def show_results(results: Sequence[Result], format: Format) -> None:
    """Print the results, and exit with 1 if any has ended badly."""
    if format == "table" and results:
        _show_table(results)
        _show_sentences(results)
    else:
        print_rows(results, _COLUMNS, format, fields=Result.__struct_fields__)
    if unfinished := [result for result in results if result.status in UNFINISHED]:
        batch = unfinished[0].batch
        print_text(
            f"Queued as batch {batch}. Collect it with: farm wait {batch} -o DIR", err=format != "table"
        )
    elif format == "table" and (unwritten := [each for each in results if each.artifact and not each.path]):
        print_text(f"No file was written. Get them with: farm wait {unwritten[0].batch} -o DIR")
    if any(result.status not in ("ok", *UNFINISHED) for result in results):
        click.get_current_context().exit(1)


def _show_table(results: Sequence[Result]) -> None:
    columns = list(_COLUMNS)
    if any(result.board_cycles or result.fvp_cycles for result in results):
        # It takes the place of flash, to stay within 80 columns.
        columns[6:8] = Column("measured", lambda each: each.board_cycles or each.fvp_cycles), columns[6]
    if any(result.against_vela and result.scheduled_by == "farm" for result in results):
        columns.insert(6, Column("vs Vela", _against_vela, right=True))
    if not any(result.cpu_ops for result in results):  # the driver's time is all that the CPU has
        del columns[4], columns[-1]
    if len({result.target for result in results}) > 1:
        print_table(results, columns)
    else:  # leave the room to the models' names
        print_table(results, [Column(f"on {results[0].target}", "model"), *columns[2:]])


def _show_sentences(results: Sequence[Result]) -> None:
    in_detail = len(results) <= _MOST_IN_DETAIL
    alike = defaultdict(list)
    for result in results:
        alike[result.model, tuple(_sentences(result, in_detail)), result.front if in_detail else ()].append(
            result
        )
    for (model, sentences, front), group in alike.items():
        if sentences:
            click.echo()
            print_text(f"{model} on {', '.join(result.target for result in group)}:")
            print_text("\n".join(sentences), indent="  ")
        if front:
            _show_front(group[0])
    if built := [result for result in results if result.status == "ok"]:
        click.echo()
        print_text("\n".join(_summary(built, in_detail)))


def _sentences(result: Result, in_detail: bool) -> Iterator[str]:
    if result.error:
        yield result.error
    if result.unpriced and not result.notes:  # which would say so
        yield f"Its time is {wording.latency_split(result)}."
    if score := wording.score(result):
        yield f"On its data set: {score}."
    if in_detail and result.artifact and result.checks:
        if result.npu_ms is not None:
            yield f"An inference takes {wording.latency(result)}: {wording.latency_split(result)}."
        yield f"Artifact {result.artifact[:SHORT_ID]}" + (
            f", written to {result.path}" if result.path else ""
        )
        yield (
            f"Scheduled by {'Vela' if result.scheduled_by == 'vela' else 'the farm'}. Checks: hazards "
            f"{result.checks.hazards.result}, schedule {result.checks.schedule.result}, "
            f"reference {result.checks.reference.result}."
        )
        yield (
            f"SRAM {result.sram_bytes:,} bytes (arena {result.arena_bytes:,}, fast scratch "
            f"{result.fast_scratch_bytes:,}), plus a reserve of {result.reserve_bytes:,}."
        )
        if result.against_vela:
            yield from standing.sentences(result, result.against_vela)
        if result.input_overwritten:
            yield "Running it overwrites the input buffer."
    yield from result.notes


def _show_front(result: Result) -> None:
    """The chosen build, all of Vela's points, and an even sample of ours that includes both ends."""
    chosen = (result.sram_bytes, result.arena_bytes, result.cycles, result.scheduled_by)

    def is_chosen(point: FrontPoint) -> bool:
        return (point.sram_bytes, point.arena_bytes, point.cycles, point.scheduled_by) == chosen

    front = sorted(result.front, key=lambda point: (point.sram_bytes, point.arena_bytes))
    ours = [point for point in front if point.scheduled_by == "farm"]
    sample = {ours[step * (len(ours) - 1) // (_FRONT_ROWS - 1)] for step in range(_FRONT_ROWS) if ours}
    points = [point for point in front if point in sample or point.scheduled_by == "vela" or is_chosen(point)]
    sizes = [Column("SRAM bytes", "sram_bytes")]
    if any(point.arena_bytes != point.sram_bytes for point in points):
        sizes.append(Column("arena bytes", "arena_bytes"))
    mark = Column("", lambda point: "*" if is_chosen(point) else "")
    source = Column("scheduled by", lambda point: f"{point.scheduled_by} {point.label}")
    click.echo()
    print_text(f"Memory against time ({len(points)} of {len(front)} points; * is the one chosen):")
    print_table(points, [mark, *sizes, Column("cycles", "cycles"), source], always_wrap=True)


def _summary(built: Sequence[Result], in_detail: bool) -> Iterator[str]:
    if tuned := [result for result in built if result.block_configs_reused is not None and not result.cached]:
        reused = sum(result.block_configs_reused or 0 for result in tuned)
        computed = sum(result.block_configs_computed or 0 for result in tuned)
        yield f"Block configs: {reused} reused from the store, {computed} computed."
    if not in_detail:
        yield from standing.overall((result, result.against_vela) for result in built)
        if overwriting := sum(bool(result.input_overwritten) for result in built):
            yield f"{overwriting} of these builds overwrite their input buffer; --json says which."
        if paths := [Path(result.path) for result in built if result.path]:
            yield f"Wrote {len(paths)} files under {paths[0].parents[1]}"
    measured = ", unless marked as measured" * any(each.board_cycles or each.fvp_cycles for each in built)
    yield f"Times and cycles are estimates{measured}. Times are the whole model's, and cycles the NPU's."
