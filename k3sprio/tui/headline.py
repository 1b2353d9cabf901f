"""The top of every screen: the state of the node, and what is at risk."""

from k3sprio.model.status import Status
from k3sprio.setup.doctor.findings import Level
from k3sprio.tui.health import checks_of
from k3sprio.tui.spans import Line, Tone, span, width_of

_NAMED_ORIGINS = ("condition", "workload")


def badge(status: Status | None, trouble: str, room: int, *, may_act: bool) -> Line:
    """The node's name is left out if it would cover a tab."""
    mode = "" if may_act else "read-only · "
    if status is None:
        state = ("✗ down ", Tone.BAD) if trouble else ("… ", Tone.QUIET)
        return [(mode, Tone.QUIET), state]
    dry_run = status["sections"].get("service", {}).get("dry_run")
    state = (" ● dry run ", Tone.WARN) if dry_run else (" ● live ", Tone.GOOD)
    named = [span(mode + status["node"]["name"][:20], Tone.QUIET), state]
    return named if width_of(named) <= room else [(mode.rstrip(" ·"), Tone.QUIET), state]


def headline(status: Status | None, trouble: str) -> list[Line]:
    if status is None:
        if not trouble:
            return [[("Asking the service…", Tone.QUIET)]]
        again = "The history can still be read. Trying again every second."
        return [[span(trouble, Tone.BAD)], [(again, Tone.QUIET)]]
    claimed = any(pod["claims"] for pod in status["pods"])
    return [[span(status["summary"], Tone.PRIORITY if claimed else Tone.PLAIN)]]


def risk(status: Status | None) -> list[Line]:
    """The worst standing trouble. Past one-off problems are left to the Health screen."""
    checks = [
        check
        for check in (checks_of(status) if status else ())
        if check.finding.level is not Level.PASS and check.origin != "problem"
    ]
    if not checks:
        return []
    worst = min(checks, key=lambda check: check.finding.level is not Level.FAIL)
    tone = Tone.BAD if worst.finding.level is Level.FAIL else Tone.WARN
    count = f"1 of {len(checks)} problems (press 4): " if len(checks) > 1 else ""
    name = f"{worst.finding.name}: " if worst.origin in _NAMED_ORIGINS else ""
    return [[("! ", tone), (count, Tone.QUIET), span(name + worst.finding.message, tone)]]
