"""Lines of toned text. Nothing here is ever parsed as markup, so users' words stay words."""

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from k3sprio.model.printing import printable
from k3sprio.model.workloads import Word


class Tone(Word):
    """What a piece of text means. Each theme has a colour for it."""

    PLAIN = "plain"
    QUIET = "quiet"
    FAINT = "faint"
    PRIORITY = "priority"
    BATCH = "batch"
    GOOD = "good"
    WARN = "warn"
    PAUSED = "paused"
    BAD = "bad"


Span = tuple[str, Tone]
Line = Sequence[Span]

ROLE_TONES = {"priority": Tone.PRIORITY, "batch": Tone.BATCH}
STATE_TONES = {"running": Tone.GOOD, "throttled": Tone.WARN, "paused": Tone.PAUSED}


def span(text: str, tone: Tone = Tone.PLAIN) -> Span:
    return printable(text), tone


def width_of(line: Line) -> int:
    return sum(cell_len(text) for text, _ in line)


def fit(line: Line, width: int, *, right: bool = False) -> list[Span]:
    """Exactly `width` cells: padded, or cut with an ellipsis."""
    spare = width - width_of(line)
    if spare >= 0:
        padding = (" " * spare, Tone.PLAIN)
        return [padding, *line] if right else [*line, padding]
    kept: list[Span] = []
    for text, tone in line if width > 0 else ():
        if cell_len(text) >= width:
            return [*kept, (set_cell_size(text, width - 1) + "…", tone)]
        kept.append((text, tone))
        width -= cell_len(text)
    return kept


def merged(line: Line) -> Line:
    """The same to the eye, in fewer spans: each one costs time to draw and bytes to send."""
    spans = list(line[:1])
    for text, tone in line[1:]:
        if tone is spans[-1][1] or not text.strip():
            spans[-1] = spans[-1][0] + text, spans[-1][1]
        else:
            spans.append((text, tone))
    return spans


def name_line(namespace: str, name: str, width: int, tone: Tone = Tone.PLAIN) -> Line:
    """The namespace gives way first, then the middle: the end tells a pod from its twins."""
    namespace, name = printable(namespace), printable(name)
    spare = width - cell_len(name)
    if namespace and spare >= min(4, cell_len(namespace) + 1):
        room = min(spare - 1, cell_len(namespace))
        return [*fit([(namespace, Tone.QUIET)], room), ("/", Tone.QUIET), (name, tone)]
    if spare < 0 and width > 12:
        name = f"{name[: width - 6]}…{name[-5:]}"
    return [(name, tone)]


def hanging(line: str, width: int) -> list[str]:
    """Wrap a line of a text table under its last column."""
    indent = line.rfind("  ") + 2 if "  " in line else 0
    indent = indent if indent <= width // 2 else 4
    return textwrap.wrap(
        line, max(20, width), subsequent_indent=" " * indent, break_on_hyphens=False
    ) or [""]


def wrapped(lines: Sequence[str], width: int) -> list[Line]:
    """What a command prints. A line that is not indented is a heading."""
    return [
        [span(piece, Tone.PLAIN if line.startswith(" ") else Tone.BATCH)]
        for line in lines
        for piece in hanging(line, width)
    ]


def matches(needle: str, *texts: str) -> bool:
    """Whether every word of a filter is somewhere in the texts."""
    haystack = " ".join(texts).casefold()
    return all(word in haystack for word in needle.casefold().split())
