import time
from datetime import datetime

import pytest

from k3sprio.model.cron import next_run_at

TUESDAY = "2026-09-01T00:00Z"


def at(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def runs(schedule, zone, after, count):
    found = [at(after)]
    for _ in range(count):
        found.append(next_run_at(schedule, zone, found[-1]))
    return found[1:]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("0 9-9 * * *", "09-01T09:00 09-02T09:00"),
        ("0 9-9/2 * * *", "09-01T09:00 09-02T09:00"),
        ("50/5 0 * * *", "09-01T00:50 09-01T00:55 09-02T00:50"),
        ("? ? * * *", "09-01T00:01 09-01T00:02"),
        ("0 3 */1 * 1", "09-07T03:00 09-14T03:00"),
        ("0 3 ? * MON", "09-07T03:00 09-14T03:00"),
        ("0 3 */10 * mon", "09-01T03:00 09-07T03:00 09-11T03:00"),  # either day will do
        ("0 3 1-31 * 1", "09-01T03:00 09-02T03:00"),
        ("15,45  6 1 Nov-DEC *", "11-01T06:15 11-01T06:45 12-01T06:15"),
        ("@weekly", "09-06T00:00 09-13T00:00"),
        ("@monthly", "10-01T00:00"),
        ("CRON_TZ=Asia/Kolkata @daily", "09-01T18:30"),
        ("TZ=Asia/Tokyo 0 10 * * *", "09-01T01:00"),
    ],
)
def test_a_schedule_runs_when_kubernetes_runs_it(schedule, expected):
    times = [at(f"2026-{each}Z") for each in expected.split()]
    assert runs(schedule, "UTC", TUESDAY, len(times)) == times


def test_a_leap_day_is_found():
    assert runs("0 0 29 2 *", "UTC", TUESDAY, 1) == [at("2028-02-29T00:00Z")]


@pytest.fixture(params=["Europe/Berlin", ""], ids=["named", "the node's own"])
def berlin(request, monkeypatch):
    with monkeypatch.context() as changed:
        changed.setenv("TZ", "UTC" if request.param else "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield request.param
    time.tzset()


def test_a_repeated_hour_runs_twice_and_a_missing_hour_not_at_all(berlin):
    twice = [at("2026-10-25T02:30+02:00"), at("2026-10-25T02:30+01:00")]
    assert runs("30 2 * * *", berlin, "2026-10-24T12:00Z", 2) == twice
    assert runs("30 2 * * *", berlin, "2026-03-28T12:00Z", 1) == [at("2026-03-30T02:30+02:00")]
    assert runs("0 0 * * 1", berlin, "2026-03-28T12:00Z", 1) == [at("2026-03-30T00:00+02:00")]


@pytest.mark.parametrize(
    "schedule",
    [
        *("@every 1h", "@reboot", "", "0 0 31 2 *", "0 0 * * 7", "0 0 L * *", "5-1 * * * *"),
        *("*/0 * * * *", "0 0 0 * * *", "* * * *", ", * * * *", "TZ=Nowhere/Known * * * * *"),
    ],
)
def test_what_names_no_time_or_cannot_be_read_has_no_run(schedule):
    assert next_run_at(schedule, "UTC", at(TUESDAY)) is None
