"""Go's time layouts, which spell a format as the moment `Mon Jan 2 15:04:05 MST 2006`."""

import re
from datetime import datetime, timedelta, timezone

from k3sprio.model.errors import quoted

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAY_S = 86400

# Each element, the field that it fills and what it accepts. Longer ones come first, as in Go.
_ELEMENTS = (
    ("January", "month_name", "[A-Za-z]{3,9}"),
    ("Jan(?![a-z])", "month_name", "[A-Za-z]{3}"),
    ("Monday", "weekday", "[A-Za-z]{6,9}"),
    ("Mon(?![a-z])", "weekday", "[A-Za-z]{3}"),
    ("MST", "zone_name", r"GMT[-+]\d\d?|[A-Z][A-Za-z]{2,4}|[-+]\d\d(?:\d\d)?"),
    ("2006", "year", r"\d{4}"),
    ("002|__2", "day_of_year", r" {0,2}\d{1,3}"),
    ("01", "month", r"\d\d"),
    ("02", "day", r"\d\d"),
    ("03", "hour", r"\d\d"),
    ("04", "minute", r"\d\d"),
    ("05", "second", r"\d\d(?:[.,]\d{1,30})?"),  # Go takes a fraction unasked
    ("06", "short_year", r"\d\d"),
    ("15|3", "hour", r"\d\d?"),
    ("1", "month", r"\d\d?"),
    ("_2(?!006)|2", "day", r" ?\d\d?"),
    ("4", "minute", r"\d\d?"),
    ("5", "second", r"\d\d?(?:[.,]\d{1,30})?"),
    ("PM|pm", "half", "[AaPp][Mm]"),
    ("[-Z]07(?::00:00|0000|:00|00)?", "offset", r"Z|[-+]\d\d(?::?\d\d){0,2}"),
    (r"[.,](?:0+|9+)(?!\d)", "fraction", r"(?:[.,]\d{1,30})?"),
    (" +", "space", " +"),
)
_ELEMENT = re.compile("|".join(f"({element})" for element, _, _ in _ELEMENTS))
_MAX_LENGTH = 100
_TIME_FIELDS = {"minute", "day", "day_of_year"}


class Layout:
    def __init__(self, text: str) -> None:
        """Raises ValueError for text that is no layout."""
        self._fields: list[str] = []
        expression, done = "", 0
        for match in _ELEMENT.finditer(text[:_MAX_LENGTH]):
            _, field, accepts = _ELEMENTS[(match.lastindex or 1) - 1]
            expression += f"{re.escape(text[done : match.start()])}({accepts})"
            self._fields.append(field)
            done = match.end()
        # With each field once at most, `re` has next to nothing to backtrack over.
        named = [field for field in self._fields if field != "space"]
        repeats = len(named) - len(set(named))
        if len(text) > _MAX_LENGTH or repeats > 2 or not _TIME_FIELDS.intersection(named):
            fix = "Spell the moment 2006-01-02 15:04:05 -0700 as the log would: Jan _2 15:04:05"
            raise ValueError(f"{quoted(text)} is not a Go time layout. {fix}")
        self._expression = re.compile(expression + re.escape(text[done:]), re.ASCII)

    def parse(self, text: str, now_at: float) -> float | None:
        """Unix time. Without a zone it is local, and without a year it is the latest one."""
        if len(text) > _MAX_LENGTH or not (match := self._expression.fullmatch(text)):
            return None
        fields = dict(zip(self._fields, match.groups(), strict=True))
        this_year = datetime.fromtimestamp(now_at).year  # noqa: DTZ006
        try:
            at = _moment(fields, this_year)
            # December's lines are still in the file in January.
            return _moment(fields, this_year - 1) if at > now_at + _DAY_S else at
        except (ValueError, OverflowError):
            return None


def _moment(fields: dict[str, str], default_year: int) -> float:
    def number(field: str, default: int = 0) -> int:
        return int(fields.get(field, default))

    year, month, hour = number("year", default_year), number("month", 1), number("hour")
    if "short_year" in fields:
        year = number("short_year") + (1900 if number("short_year") >= 69 else 2000)
    if name := fields.get("month_name"):
        month = _MONTHS.index(name[:3].lower()) + 1
    if half := fields.get("half"):
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    second = float((fields.get("second", "0") + fields.get("fraction", "")).replace(",", "."))
    moment = datetime(
        year, month, number("day", 1), hour, number("minute"), int(second), tzinfo=_zone(fields)
    )
    if "day_of_year" in fields and "day" not in fields:
        moment += timedelta(days=number("day_of_year") - 1)
    return moment.timestamp() + second % 1


def _zone(fields: dict[str, str]) -> timezone | None:
    zone = fields.get("offset") or fields.get("zone_name", "")
    if zone in ("Z", "UTC", "GMT"):
        return timezone.utc
    zone = zone.removeprefix("GMT")
    if not zone.startswith(("+", "-")):
        return None
    digits = zone[1:].replace(":", "").zfill(2).ljust(6, "0")
    offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:4]), seconds=int(digits[4:]))
    return timezone(-offset if zone[0] == "-" else offset)
