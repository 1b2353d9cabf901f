import time

import pytest

from k3sprio.history.moments import iso_time, parse_moment_at

NOW_AT = 1774785600.0  # noon UTC on the day that Berlin's clocks go forward


@pytest.fixture(autouse=True)
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("now", "2026-03-29T12:00:00.000Z"),
        ("2h", "2026-03-29T10:00:00.000Z"),
        ("-1h30m", "2026-03-29T10:30:00.000Z"),
        (" 2 Days  ago", "2026-03-27T12:00:00.000Z"),
        ("today", "2026-03-28T23:00:00.000Z"),
        ("Yesterday 9:05", "2026-03-28T08:05:00.000Z"),
        ("13:30", "2026-03-29T11:30:00.000Z"),
        ("2026/3/1", "2026-02-28T23:00:00.000Z"),
        ("2026-03-01 14:30:15", "2026-03-01T13:30:15.000Z"),
        ("2026-03-01T14:30:15.250Z", "2026-03-01T14:30:15.250Z"),
        ("2026-03-01T14:30-05:30", "2026-03-01T20:00:00.000Z"),
    ],
)
def test_spellings(text, utc):
    assert iso_time(parse_moment_at(text, NOW_AT)) == utc


def test_a_day_as_an_end_includes_the_day():
    assert iso_time(parse_moment_at("today", NOW_AT, end_of_day=True)) == "2026-03-29T21:59:59.999Z"


@pytest.mark.parametrize(
    "text", [" ", "2", "soon", "2026-02-30", "25:00", "0000-01-01", "1/3/2026", "1:00+99:00"]
)
def test_what_is_no_time_gets_examples(text):
    with pytest.raises(ValueError, match=r"is not a time\. Write it like 2h"):
        parse_moment_at(text, NOW_AT)
