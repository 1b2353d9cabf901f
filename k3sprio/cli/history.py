"""`history` and `report`: what happened. Both read the file, and need no service."""

import json
import sys
import time
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from k3sprio.cli.options import NamespaceOption, complete_pod, parser_of
from k3sprio.cli.output import JsonFlag, print_json, print_json_rows, print_lines, print_table
from k3sprio.model.errors import did_you_mean, quoted

if TYPE_CHECKING:
    from k3sprio.history.records import Filter

SCREEN_ROWS = 50
MOST_ROWS = 10**9
FOLLOW_EVERY_S = 0.5

commands = typer.Typer()


def _action_names() -> list[str]:
    from k3sprio.model.events import Verb

    return [verb.value for verb in Verb]


Since = Annotated[
    str,
    typer.Option(metavar="TIME", help="Start time, such as 2h, yesterday, 14:30 or 2026-03-01."),
]
Until = Annotated[
    str, typer.Option(metavar="TIME", help="End time. A date includes its whole day.")
]
Pod = Annotated[
    str,
    typer.Option(
        "--pod",
        "-p",
        metavar="POD",
        help="A name, namespace/name or UID. The name may hold * and ?.",
        autocompletion=complete_pod,
    ),
]
Actions = Annotated[
    list[str] | None,
    typer.Option(
        "--action",
        "-a",
        metavar="ACTION",
        help="Such as pause or killed. Repeat it, or use commas.",
        autocompletion=_action_names,
    ),
]
Search = Annotated[
    str, typer.Option(metavar="WORDS", help="Only events with these words or prefixes.")
]
Limit = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=0,
        max=MOST_ROWS,
        help=f"Only the last N; 0 for all. Default: {SCREEN_ROWS}; all for --since or exports.",
    ),
]


@commands.command(
    epilog="Examples:"
    "\n\nk3sprio history --since 2h"
    "\n\nk3sprio history --pod 'train-*' --action pause,resume"
    "\n\nk3sprio history --episodes --since yesterday"
    "\n\nk3sprio history --since 2026-03-01 --until 2026-03-31 --csv"
    "\n\nk3sprio history --follow"
)
def history(
    pod: Pod = "",
    namespace: NamespaceOption = "",
    actions: Actions = None,
    search: Search = "",
    since: Since = "",
    until: Until = "",
    limit: Limit = None,
    episodes: Annotated[
        bool,
        typer.Option("--episodes", help="List each run of priority work, and what it held back."),
    ] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for new events.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List what happened and why, oldest first."""
    from k3sprio.history.records import Filter

    if as_csv and as_json:
        raise typer.BadParameter("choose --csv or --json")
    if follow and until:
        raise typer.BadParameter("--follow has no end, so leave out --until")
    if episodes and (follow or actions or search):
        raise typer.BadParameter("--episodes takes none of --follow, --action and --search")
    wanted = Filter(pod, namespace, _actions(actions or []), *_period(since, until), search)
    if limit is None:
        limit = 0 if since or ((as_csv or as_json) and not follow) else SCREEN_ROWS
    if episodes:
        _print_episodes(wanted, limit, as_csv=as_csv, as_json=as_json)
    else:
        _print_events(wanted, limit, follow=follow, as_csv=as_csv, as_json=as_json)


@commands.command(
    epilog="Examples:"
    "\n\nk3sprio report"
    "\n\nk3sprio report --since 2026-03-01 --until 2026-03-31 --json"
)
def report(since: Since = "", until: Until = "", as_json: JsonFlag = False) -> None:
    """Sum up a period (default: a week): kills avoided, waits, work lost and swap written."""
    from k3sprio.history.reader import History
    from k3sprio.render.report import report_lines

    since_at, until_at = _period(since, until or "now")
    assert until_at is not None
    figures = History().report(until_at - 7 * 86400 if since_at is None else since_at, until_at)
    if as_json:
        print_json(figures)
    else:
        print_lines(report_lines(figures))


def _actions(lists: list[str]) -> tuple[str, ...]:
    known = _action_names()
    actions = [word.lower() for text in lists for word in text.replace(",", " ").split()]
    for action in actions:
        if action not in known:
            hint = did_you_mean(action, known) or f"Choose from {', '.join(known)}"
            raise typer.BadParameter(f"{quoted(action)} is unknown. {hint}", param_hint="--action")
    return tuple(dict.fromkeys(actions))


def _period(since: str, until: str) -> tuple[float | None, float | None]:
    from k3sprio.history.moments import parse_moment_at

    now_at = time.time()

    def moment_at(text: str, flag: str) -> float | None:
        parse = partial(parse_moment_at, now_at=now_at, end_of_day=flag == "--until")
        return parser_of(parse, flag)(text) if text else None

    since_at, until_at = moment_at(since, "--since"), moment_at(until, "--until")
    if since_at is not None and until_at is not None and since_at > until_at:
        raise typer.BadParameter(f"{quoted(since)} is after {quoted(until)}", param_hint="--since")
    return since_at, until_at


def _print_events(
    wanted: "Filter", limit: int, *, follow: bool, as_csv: bool, as_json: bool
) -> None:
    from k3sprio.history import exports
    from k3sprio.history.reader import PAGE_ROWS, History
    from k3sprio.render.history import entry_lines

    source = History()
    rows = source.follow(wanted, limit, _wait) if follow else source.rows(wanted, limit)
    if as_csv:
        exports.write_csv(sys.stdout, exports.ENTRY_COLUMNS, rows)
    elif as_json and follow:
        sys.stdout.writelines(json.dumps(row) + "\n" for row in rows)
    elif as_json:
        print_json_rows("entries", rows)
    else:
        first = source.newest(wanted, min(limit or PAGE_ROWS, PAGE_ROWS) + 1)
        if not first and not follow:
            _remark(f"No events{' match' if source.last_id() else ' yet'} in {source.path}.")
        sys.stdout.writelines(line + "\n" for line in entry_lines(rows, first))
        if len(first) > limit > 0 and not follow:
            _remark("There are older events; --since or --limit shows them.")


def _print_episodes(wanted: "Filter", limit: int, *, as_csv: bool, as_json: bool) -> None:
    from k3sprio.history import exports
    from k3sprio.history.reader import History
    from k3sprio.render.history import EPISODE_HEADINGS, episode_rows

    episodes = History().episodes(wanted, limit)
    if as_csv:
        exports.write_csv(sys.stdout, exports.EPISODE_COLUMNS, exports.flattened(episodes))
    elif as_json:
        print_json_rows("episodes", episodes)
    elif not print_table(EPISODE_HEADINGS, episode_rows(episodes), right=(2, 3)):
        _remark("No priority work is recorded that matches.")


def _wait() -> None:
    sys.stdout.flush()
    time.sleep(FOLLOW_EVERY_S)


def _remark(text: str) -> None:
    sys.stdout.flush()
    print(text, file=sys.stderr)
