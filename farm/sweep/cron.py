"""Cron expressions. Times are in UTC, with no zone attached, as the store holds them."""

from datetime import UTC, datetime

from farm.spec.errors import UsageError


def next_firing(cron: str, after: datetime) -> datetime:
    from croniter import croniter  # slow to import, and only scheduled sweeps need it

    firing: datetime = croniter(cron, after.replace(tzinfo=UTC)).get_next(datetime)
    return firing.replace(tzinfo=None)


def check_cron(cron: str) -> None:
    try:
        next_firing(cron, datetime.now(UTC))
    except ValueError as error:
        raise UsageError(
            f"schedule = {cron!r} is not a cron expression that ever fires ({error}). "
            'Write minute, hour, day, month and weekday, such as "0 2 * * *".'
        ) from None
