"""Rows as CSV, written as they come, so that a million take no memory."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TextIO

from k3sprio.history.moments import iso_time
from k3sprio.history.records import Episode, HeldBack, Row
from k3sprio.model.printing import printable

ENTRY_COLUMNS = list(Row.__annotations__)
EPISODE_COLUMNS = [
    "time",
    *(key for key in Episode.__annotations__ if key != "held_back"),
    *(f"batch_{key}" for key in HeldBack.__annotations__),
]


def write_csv(out: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def flattened(episodes: Iterable[Episode]) -> Iterator[dict[str, object]]:
    """A row for each workload that an episode held back, or a single one if it held none."""
    for episode in episodes:
        row = {"time": iso_time(episode["started_at"]), **episode}
        for held in episode["held_back"]:
            yield row | {f"batch_{key}": value for key, value in held.items()}
        if not episode["held_back"]:
            yield row


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    # A spreadsheet takes these for the start of a formula; an apostrophe marks text.
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
