from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity as clients_parse_quantity

from k3sprio.model import quantities as q
from k3sprio.model.quantities import GIB, MIB
from tests.fast.model.fuzzing import seeded

PARSERS = (q.parse_quantity, q.parse_bytes, q.parse_cpu_millis, q.parse_duration_s)


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (q.parse_quantity, "1500m", Fraction(3, 2)),
        (q.parse_quantity, "1E", 10**18),
        (q.parse_quantity, "1E3", 1000),
        (q.parse_quantity, 0.1, Fraction(1, 10)),
        (q.parse_cpu_millis, ".5", 500),
        (q.parse_cpu_millis, "0.1m", 1),
        (q.parse_cpu_millis, 2, 2000),
        (q.parse_bytes, "1.5Gi", 1536 * MIB),
        (q.parse_bytes, "4 GiB", 4 * GIB),
        (q.parse_bytes, "4gb", 4 * 10**9),
        (q.parse_bytes, "512MB", 512 * 10**6),
        (q.parse_bytes, "64K", 64_000),
        (q.parse_bytes, "1e99", q.UNLIMITED_BYTES),
        (q.parse_duration_s, "1h30m", 5400),
        (q.parse_duration_s, "1.5 Hours", 5400),
        (q.parse_duration_s, "2 days 1s", 172_801),
        (q.parse_duration_s, "250ms", 0.25),
        (q.parse_duration_s, 0, 0),
    ],
)
def test_reads(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((parse, text) for parse in PARSERS for text in ("", "-1", "1,5", "nan", "٣", True, None)),
        (q.parse_quantity, "1GB"),
        (q.parse_quantity, "1e999999999"),
        (q.parse_bytes, "512m"),
        (q.parse_cpu_millis, "2Gi"),
        (q.parse_cpu_millis, "1e30"),
        (q.parse_duration_s, "10"),
        (q.parse_duration_s, "1h30"),
        (q.parse_duration_s, "-5m"),
        (q.parse_duration_s, "99999w"),
    ],
)
def test_refuses_with_a_fix(parse, text):
    with pytest.raises(ValueError, match=r"\. Write "):
        parse(text)


@seeded()
@given(
    st.from_regex(r"[0-9]{1,5}(\.[0-9]{1,3})?", fullmatch=True),
    st.sampled_from(["", *"numkMGTPE", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "e3", "e-2"]),
)
def test_agrees_with_the_kubernetes_client(number, suffix):
    assert q.parse_quantity(number + suffix) == clients_parse_quantity(number + suffix)


@seeded()
@given(st.integers(0, 4_000_000), st.integers(0, 1 << 50), st.integers(0, 10**11))
def test_what_is_written_reads_back(cpu_millis, size_bytes, milliseconds):
    assert q.parse_cpu_millis(q.cpu_quantity(cpu_millis)) == cpu_millis
    assert q.parse_bytes(q.bytes_quantity(size_bytes)) == size_bytes
    assert round(q.parse_duration_s(q.duration_text(milliseconds / 1000)) * 1000) == milliseconds


@seeded(300)
@given(st.text("0123456789.+-eE mMkKGibBshdµ\n\0", max_size=8) | st.text())
def test_any_text_is_an_amount_or_a_value_error(text):
    for parse in PARSERS:
        with suppress(ValueError):
            assert 0 <= parse(text) < 10**200


def test_rounds_for_reading():
    sizes = (0, 2048, 300 * MIB, 1536 * MIB)
    assert [q.human_bytes(size) for size in sizes] == ["0", "2Ki", "300Mi", "1.5Gi"]
    assert [q.human_duration(s) for s in (-1, 59.9, 3725, 90_100)] == ["0s", "59s", "1h2m", "1d1h"]
