"""A CronJob's schedule, read as Kubernetes reads it with robfig/cron.

Python's libraries follow other crons. They differ in how the two day fields combine, and in the
hours that daylight saving repeats or leaves out.
"""

import re
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
# The least value, the greatest, and the names of the values from the least on.
_BOUNDS = ((0, 59, ()), (0, 23, ()), (1, 31, ()), (1, 12, _MONTHS), (0, 6, _WEEKDAYS))
_OWN_ZONE = re.compile(r"(?:CRON_)?TZ=(\S+) +(.*)")  # overrides timeZone
_HORIZON_MINUTES = 5 * 366 * 24 * 60


class _Field(NamedTuple):
    values: set[int]
    is_star: bool


def next_run_at(schedule: str, time_zone: str, after_at: float) -> float | None:
    """The first run after a Unix time. With no zone it is the node's own, as it is for k3s.

    None if the schedule cannot be read, never comes, or names no time of day, like `@every 1h`.
    """
    if own := _OWN_ZONE.fullmatch(schedule):
        time_zone, schedule = own.groups()
    try:
        zone = ZoneInfo(time_zone) if time_zone else None
    except (KeyError, ValueError, OSError):
        return None
    return _first_run_at(_MACROS.get(schedule, schedule), zone, int(after_at // 60) + 1)


@lru_cache(maxsize=512)
def _first_run_at(schedule: str, zone: ZoneInfo | None, start_minute: int) -> float | None:
    """It walks through Unix time, so a repeated hour runs twice and a missing hour not at all."""
    try:
        minutes, hours, days, months, weekdays = (
            _field(text, *bounds) for text, bounds in zip(schedule.split(), _BOUNDS, strict=True)
        )
    except ValueError:
        return None
    combine = all if days.is_star or weekdays.is_star else any
    minute = start_minute
    while minute < start_minute + _HORIZON_MINUTES:
        local = datetime.fromtimestamp(minute * 60, zone)
        is_day = combine((local.day in days.values, local.isoweekday() % 7 in weekdays.values))
        if not (is_day and local.month in months.values):
            minute += 60 * max(1, 22 - local.hour) - local.minute  # a day can be short
        elif local.hour not in hours.values:
            minute += 60 - local.minute
        elif local.minute not in minutes.values:
            minute += 1
        else:
            return minute * 60.0
    return None


def _field(text: str, least: int, greatest: int, names: tuple[str, ...]) -> _Field:
    def number(word: str) -> int:
        return least + names.index(word) if word in names else int(word)

    values: set[int] = set()
    is_star = False
    for part in filter(None, text.lower().split(",")):
        span, slash, step_text = part.partition("/")
        first, dash, last = span.partition("-")
        step = int(step_text) if slash else 1
        if first in ("*", "?"):
            start, end, is_star = least, greatest, is_star or step == 1
        else:
            start = number(first)
            end = number(last) if dash else greatest if slash else start
        if not least <= start <= end <= greatest or step < 1:
            raise ValueError(part)
        values.update(range(start, end + 1, step))
    if not values:
        raise ValueError(text)
    return _Field(values, is_star)
