import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.color import Color, ColorSystem

from k3sprio.tui import gauges, lanes, themes
from k3sprio.tui.spans import fit, hanging, name_line, span, width_of

quickly = settings(derandomize=True, max_examples=60, deadline=None, database=None)
amounts = st.integers(0, 10**12)


def text_of(line):
    return "".join(text for text, _ in line)


@quickly
@given(st.lists(st.text("a漢 \x1b\n[", max_size=9), max_size=4), st.integers(0, 30), st.booleans())
def test_a_cell_is_exactly_as_wide_as_its_column(texts, width, right):
    assert width_of(fit([span(text) for text in texts], width, right=right)) == width


@quickly
@given(st.tuples(amounts, amounts, amounts), amounts, st.integers(0, 200))
def test_a_bar_keeps_its_width_whatever_its_parts_add_up_to(parts, total, width):
    assert width_of(gauges.bar(parts, total, width, gauges.TEXTURED)) == width


def test_a_bar_is_split_by_role():
    assert text_of(gauges.bar((40, 20, 10), 100, 10, gauges.TEXTURED)) == "████▒▒░···"


def test_noise_on_a_calm_box_stays_low():
    assert gauges.sparkline([0, 0.2, 25, 50], least_peak=50) == "▁▁▅█"


@pytest.mark.parametrize(
    ("width", "shown"),
    [
        (40, "analytics/report-29123456-abcde"),
        (26, "ana…/report-29123456-abcde"),
        (22, "report-29123456-abcde"),
        (16, "report-291…abcde"),
    ],
)
def test_a_long_name_keeps_the_end_that_tells_it_from_its_twins(width, shown):
    assert text_of(name_line("analytics", "report-29123456-abcde", width)) == shown


def test_a_table_wraps_under_its_last_column():
    assert hanging("  Why  one two three four five", 21) == [
        "  Why  one two three",
        "       four five",
    ]


@pytest.mark.parametrize("columns", [55, 155])
@pytest.mark.parametrize("span_s", lanes.SPANS_S)
def test_every_zoom_has_times_on_its_axis(span_s, columns):
    axis = lanes.axis(lanes.Period.ending(time.time(), span_s, columns))
    assert axis.count("▏") >= 2
    assert len(axis) <= columns


def test_dark_backgrounds_stay_grey_and_apart_on_a_terminal_with_256_colours():
    theme = themes.DARK
    colours = theme.background, theme.panel, theme.variables["selection"]
    numbers = [Color.parse(colour).downgrade(ColorSystem.EIGHT_BIT).number for colour in colours]
    assert 232 <= numbers[0] < numbers[1] < numbers[2]


def test_top_without_a_terminal_says_what_to_do():
    command = [sys.executable, "-m", "k3sprio", "top"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    assert "ssh -t" in done.stderr
