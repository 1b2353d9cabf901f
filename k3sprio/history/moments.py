"""Moments, as people type them and read them. Local time, unless an offset is given."""

import re
import time
from datetime import date, datetime, timedelta, timezone

from k3sprio.model.errors import quoted
from k3sprio.model.quantities import parse_duration_s

_MOMENT = re.compile(
    r"(?:(?P<day>today|yesterday|\d{4}[-/]\d\d?[-/]\d\d?)[ t]?)?"
    r"(?:(?P<clock>\d\d?:\d\d(?::\d\d)?)(?P<fraction>\.\d{1,9})?"
    r" ?(?P<zone>z|utc|[+-]\d\d:?\d\d)?)?",
    re.ASCII,
)


def parse_moment_at(text: str, now_at: float, *, end_of_day: bool = False) -> float:
    """Unix time. A duration counts back from now; a day alone is its start, or else its end."""
    words = " ".join(text.lower().split())
    try:
        if words == "now":
            return now_at
        if words and (match := _MOMENT.fullmatch(words)):
            return _on_the_calendar(match, now_at, end_of_day)
        return now_at - parse_duration_s(words.removeprefix("-").removesuffix(" ago"))
    except (ValueError, OverflowError):
        raise ValueError(
            f"{quoted(text)} is not a time. Write it like 2h, yesterday, 14:30, 2026-03-01 "
            "or '2026-03-01 14:30'"
        ) from None


def iso_time(at: float) -> str:
    moment = datetime.fromtimestamp(at, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def local_time(at: float, form: str = "%F %T") -> str:
    return time.strftime(form, time.localtime(at))


def _on_the_calendar(match: re.Match[str], now_at: float, end_of_day: bool) -> float:
    day = date(*time.localtime(now_at)[:3])
    if match["day"] == "yesterday":
        day -= timedelta(days=1)
    elif match["day"] not in (None, "today"):
        day = date(*map(int, re.split("[-/]", match["day"])))
    clock, fraction_s = match["clock"], float(match["fraction"] or 0)
    if not clock:
        clock, fraction_s = ("23:59:59", 0.999999) if end_of_day else ("0:0", 0)
    hour, minute, second, *_ = (*map(int, clock.split(":")), 0)
    zone = None
    if match["zone"] in ("z", "utc"):
        zone = timezone.utc
    elif match["zone"]:
        offset = timedelta(hours=int(match["zone"][1:3]), minutes=int(match["zone"][-2:]))
        zone = timezone(-offset if match["zone"][0] == "-" else offset)
    moment = datetime(day.year, day.month, day.day, hour, minute, second, tzinfo=zone)
    return moment.timestamp() + fraction_s
