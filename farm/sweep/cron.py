"""Cron expressions. Times are in UTC, with no zone attached, as the store holds them."""

from datetime import UTC, datetime

from farm.spec.errors import UsageError


def next_firing(cron: str, after: datetime) -> datetime:
    from croniter import croniter  # slow to import, and only scheduled sweeps need it

    firing: datetime = croniter(cron, after.replace(tzinfo=UTC)).get_next(datetime)
    return firing.replace(tzinfo=None)


_ADVICE = 'Write minute, hour, day, month and weekday, such as "0 2 * * *".'


def check_cron(cron: str) -> None:
    # Schedulers disagree on whether a sixth field comes first or last, so either reading would mislead.
    if (fields := len(cron.split())) > 5:
        raise UsageError(f"schedule = {cron!r} has {fields} fields, and a cron expression has 5. {_ADVICE}")
    try:
        next_firing(cron, datetime.now(UTC))
    except ValueError as error:
        raise UsageError(
            f"schedule = {cron!r} is not a cron expression that ever fires ({error}). {_ADVICE}"
        ) from None
