"""`drain` and `reboot`: admit no more batch work, and wait for what has begun."""

import math
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from k3sprio.cli.options import parser_of
from k3sprio.cli.output import JsonFlag, print_answer, print_json, print_lines
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import parse_duration_s

if TYPE_CHECKING:
    from k3sprio.control.client import Client
    from k3sprio.model.status import Status

commands = typer.Typer()

_POLL_S, _REPEAT_S = 1, 60
_PATIENCE_S = 60  # for a service that restarts
_FIRST_PLAN_S = 10
_BY_WHOM = "To see by whom, run: k3sprio history"


@commands.command(
    epilog="Examples:"
    "\n\nsudo k3sprio drain && sudo apt-get upgrade"
    "\n\nsudo k3sprio drain --timeout 2h"
    "\n\nsudo k3sprio drain --cancel"
)
def drain(
    timeout_s: Annotated[
        float | None,
        typer.Option(
            "--timeout",
            metavar="DURATION",
            parser=parser_of(parse_duration_s),
            help="Stop waiting after this long, and exit with 1. The drain goes on.",
        ),
    ] = None,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Open the queue again, and cancel a reboot.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Admit no more batch work, and return once the batch work that has begun has finished.

    The drain lasts until the next boot, or until it is cancelled.
    """
    from k3sprio.control.client import Client

    client = Client()
    if cancel:
        if timeout_s is not None:
            raise typer.BadParameter("it takes no --timeout", param_hint="--cancel")
        print_answer(str(client.call("cancel-drain")), as_json=as_json)
        return
    until_s = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    answer = str(client.call("drain"))
    _say(answer, as_json=as_json)
    for status in _follow(client, as_json=as_json):
        progress = status["drain"] if status else None
        if is_drained := bool(progress and progress["drained"]):
            break
        if status and not progress and client.call("drain-has-ended"):
            raise K3sprioError(f"The drain was ended. {_BY_WHOM}")
        # Even a timeout of 0 is to tell whether the node is drained, which takes one plan.
        if time.monotonic() >= until_s + (0 if progress else _FIRST_PLAN_S):
            break
    message = "The node is drained." if is_drained else "The timeout has passed."
    message += " The queue stays closed until the next boot, or: sudo k3sprio drain --cancel"
    if as_json:
        print_json({"ok": is_drained, "message": message, "drain": progress})
    else:
        print_answer(message, as_json=False)
    raise typer.Exit(0 if is_drained else 1)


@commands.command(epilog="Examples:\n\nsudo k3sprio reboot\n\nsudo k3sprio reboot --timeout 12h")
def reboot(
    timeout_s: Annotated[
        float | None,
        typer.Option(
            "--timeout",
            metavar="DURATION",
            parser=parser_of(parse_duration_s),
            help="Reboot after this long, even if that loses work.",
        ),
    ] = None,
    now: Annotated[bool, typer.Option("--now", help="Wait for nothing.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Drain the node, wait until no priority Job is running or about to, and reboot.

    It goes on if this command is interrupted. To cancel it, run: k3sprio drain --cancel
    """
    from k3sprio.control.client import Client

    if now and timeout_s is not None:
        raise typer.BadParameter("it takes no --timeout", param_hint="--now")
    client, said = Client(), ""
    _say(str(client.call("reboot", timeout_s=timeout_s, now=now)), as_json=as_json)
    for status in filter(None, _follow(client, as_json=as_json)):
        if not (pending := status["sections"].get("reboot")):
            raise K3sprioError(f"The reboot was cancelled. {_BY_WHOM}")
        if pending["rebooting"]:
            break
        if pending["waits_for"] not in ("", said):
            said = pending["waits_for"]
            _say(f"The reboot waits for {said}.", as_json=as_json)
    print_answer("The node is rebooting.", as_json=as_json)


@commands.command(hidden=True)
def pre_stop(as_json: JsonFlag = False) -> None:
    """Run batch pods' preStop hooks. k3sprio-shutdown.service does this during a shutdown."""
    from k3sprio.probes.shutdown import run_saved_hooks

    print_answer(" ".join(run_saved_hooks()) or "There are no hooks to run.", as_json=as_json)


def _say(text: str, *, as_json: bool) -> None:
    if not as_json:
        print_answer(text, as_json=False)
        sys.stdout.flush()


def _follow(client: "Client", *, as_json: bool) -> Iterator["Status | None"]:
    """Prints the drain's progress on a change, and now and then. None while the service is away."""
    from k3sprio.control.protocol import ServiceDownError
    from k3sprio.render.drain import drain_lines

    seen_s, printed, printed_s = time.monotonic(), None, -math.inf
    while True:
        now_s, status = time.monotonic(), None
        try:
            status, seen_s = client.status(), now_s
        except ServiceDownError:
            if now_s - seen_s >= _PATIENCE_S:
                raise
        if status and (progress := status["drain"]) and not as_json:
            uids = [pod["uid"] for pod in progress["waits_for"]]
            is_due = uids != printed or (uids and now_s - printed_s >= _REPEAT_S)
            if is_due and (lines := drain_lines(progress)):
                printed, printed_s = uids, now_s
                print_lines(lines)
                sys.stdout.flush()
        yield status
        time.sleep(_POLL_S)
