"""What apt's config says of the automatic reboot of unattended-upgrades."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

PROGRAM = Path("/usr/bin/unattended-upgrade")
PARTS, MAIN_FILE = Path("/etc/apt/apt.conf.d"), Path("/etc/apt/apt.conf")
TAKEOVER_FILE = PARTS / "zz-k3sprio"  # it turns that reboot off, and so it sorts last
KEY = "Unattended-Upgrade::Automatic-Reboot"

_PART_NAME = re.compile(r"[\w:-]+|[\w:-][\w:.-]*\.conf", re.ASCII)
_TOKEN = re.compile(r'"[^"\n]*"|/\*.*?\*/|(?://|#)[^\n]*|[{};]|[^\s{};"#]+', re.DOTALL)
_TRUE = ("1", "yes", "true", "with", "on", "enable")


@dataclass(frozen=True, slots=True)
class AutomaticReboot:
    asked_in: Path | None = None  # the user's file that turns it on
    is_taken_over: bool = False
    schedule: str = ""  # its time of day, as in a crontab
    with_users: bool = True


def read_automatic_reboot(
    children: Callable[[Path], Iterable[Path]], read: Callable[[Path], str]
) -> AutomaticReboot:
    files = [*sorted(p for p in children(PARTS) if _PART_NAME.fullmatch(p.name)), MAIN_FILE]
    given = [(key, value.lower(), file) for file in files for key, value in _settings(read(file))]

    def last(suffix: str, default: str, but: Path | None = None) -> tuple[str, Path | None]:
        wanted = f"{KEY}{suffix}".lower()
        found = ((v, file) for key, v, file in reversed(given) if key == wanted and file != but)
        return next(found, (default, None))

    asked, asked_in = last("", "false", but=TAKEOVER_FILE)
    time = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]?\d)", last("-Time", "now")[0])
    return AutomaticReboot(
        asked_in=asked_in if asked in _TRUE else None,
        is_taken_over=asked in _TRUE and last("", "false")[1] == TAKEOVER_FILE,
        schedule=f"{time[2]} {time[1]} * * *" if time else "",
        with_users=last("-WithUsers", "true")[0] in _TRUE,
    )


def _settings(text: str) -> Iterator[tuple[str, str]]:
    """Each whole key in lower case, with its value."""
    scopes: list[str] = []
    words: list[str] = []
    for token in _TOKEN.findall(text):
        if token in ("{", "}", ";"):
            if token == "{":
                scopes.append(words[0] if words else "")
            elif len(words) == 2:
                yield "::".join([*scopes, words[0]]).lower(), words[1]
            scopes, words = scopes[:-1] if token == "}" else scopes, []
        elif not token.startswith(("//", "/*", "#")):
            words.append(token.strip('"'))
